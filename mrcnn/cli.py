"""The `mrcnn` command: thin wrappers that import what they need only when they run."""

import atexit
import gc
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import mrcnn
from mrcnn.errors import DivergedError, InputError, is_out_of_memory

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Cache = Annotated[Path | None, Option(help="A folder for the cache; by default your own cache folder.")]
Library = Annotated[Path, Argument(help="A folder or zip of parts.")]
Solid = Annotated[bool, Option("--solid/--surface", help="Whether to fill the inside.")]
Up = Annotated[Literal["auto", "x", "y", "z"], Option(help="The files' up axis; auto is y for GLB, else z.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Name unreadable files and go on without them.")]
ModelsUp = Annotated[Literal["auto", "x", "y", "z"] | None, Option(help="The files' up axis; by default the model's.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that were not made from this input.")]
Box = tuple[float, float, float, float, float, float]
Selection = Literal["all", "gradcam", "gradcam-refined", "random"]
Rotation = Literal["auto", "none", "upright", "quarter", "any"]
Model = Annotated[Path | None, Option(help="A saved model; by default the ModelNet10 one.")]
Format = Annotated[Literal["table", "csv", "json"], Option("--format", help="Of the output.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
_OUTPUT_HELP = (
    "A folder, or a file: .npz, .npy, .vti, .binvox, or a closed mesh such as .stl. "
    "For a folder of shapes, grids.vti gives grids/ with a .vti file for each."
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mrcnn {mrcnn.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Multi-resolution 3D CNNs on two-level voxels."""


@app.command()
def voxelize(
    source: Annotated[Path, Argument(help="A shape file, or a folder or zip of them.")],
    output: Annotated[Path | None, Option("--output", "-o", help=_OUTPUT_HELP)] = None,
    coarse: Annotated[int | None, Option(help="Coarse cells a side; by default 32.")] = None,
    fine: Annotated[int | None, Option(help="Fine cells a side of a boundary cell, by default 4; 1 is dense.")] = None,
    pitch: Annotated[
        float | None, Option(help="The size of a cell in the file's units; the grid then follows.")
    ] = None,
    bounds: Annotated[Box | None, Option(metavar="X Y Z X Y Z", help="The corners of a grid for all parts.")] = None,
    solid: Solid = True,
    crop: Annotated[bool, Option("--crop", help="Keep only the box of set cells in a .npy or .vti.")] = False,
    up: Up = "z",
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where to voxelize.")] = "cpu",
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Voxelize shapes. By default part.stl gives part.stl.npz, and parts/ gives parts-voxels/."""
    from mrcnn.outputs import write_output
    from mrcnn.shapes.files import find_shapes, is_collection
    from mrcnn.shapes.many import report_bad
    from mrcnn.voxels.build import voxelize_many
    from mrcnn.voxels.frame import Frame
    from mrcnn.voxels.grid import ENDINGS
    from mrcnn.voxels.settings import GridSettings

    has_ending = output is not None and output.suffix.lower() in ENDINGS and not output.is_dir()
    if not is_collection(source):
        if output and output.suffix and not has_ending and not output.is_dir():
            raise InputError(f"{output}: the output is a folder, or a file that ends in one of {', '.join(ENDINGS)}")
        target = output if output and has_ending else (output or Path()) / f"{source.name}.npz"
        grid = mrcnn.voxelize(source, coarse, fine, solid, pitch=pitch, bounds=bounds, up=up, device=device)
        write_output(target, grid.encode(target.suffix, crop), source, overwrite)
        print(f"{grid} -> {target}")
        return
    folder, ending = output or Path(f"{source.resolve().stem}-voxels"), ".npz"
    if has_ending:  # grids.vti and grids/*.vti both mean a .vti file for each shape, in grids/
        folder, ending = folder.parent if folder.stem == "*" else folder.with_suffix(""), folder.suffix
    files, frame, errors = find_shapes(source), Frame(coarse, fine, pitch, bounds), []
    results = voxelize_many(list(files.values()), GridSettings.within(frame, solid, up, "mended"), device, frame=frame)
    for (name, file), result in zip(files.items(), results, strict=True):
        try:
            if isinstance(result, InputError):
                raise result
            write_output(folder / f"{name}{ending}", result.encode(ending, crop), file, overwrite)
        except InputError as error:
            errors.append(error)
    print(f"{len(files) - len(errors):,} grids -> {folder}")
    report_bad(errors, skip_bad)


@app.command()
def train(
    folder: Annotated[Path, Argument(help="A folder or zip with a subfolder for each class, or a .seg for each part.")],
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")] = Path("model.safetensors"),
    epochs: Annotated[int | None, Option(help="By default, the smaller the set, the more.")] = None,
    seed: Annotated[int, Option(help="Of the training; the split does not change with it.")] = 0,
    faces: Annotated[bool | None, Option(help="Name faces, not parts; by default, if any part has a .seg.")] = None,
    coarse: Annotated[int | None, Option(help="Coarse cells a side; by default 32, or 16 for faces.")] = None,
    fine: Annotated[int | None, Option(help="Fine cells a side of a boundary cell, by default 4; 1 is dense.")] = None,
    solid: Annotated[
        bool | None, Option("--solid/--surface", help="Whether to fill the inside; by default, yes.")
    ] = None,
    align: Annotated[
        bool, Option("--align", help="Turn parts to their own axes, so that they may lie any way.")
    ] = False,
    init: Annotated[
        Path | None, Option(help="A model to start from, whose grid and pose are then the default.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Parts in a step; fewer need less memory.")] = None,
    recipe: Annotated[Literal["default", "paper"], Option(help="paper is the method as published.")] = "default",
    selection: Annotated[Selection | None, Option(help="Which cells to refine.")] = None,
    rotate: Annotated[Rotation | None, Option(help="Rotation augmentation; by default, what the data allows.")] = None,
    up: Up = "auto",
    device: Device = "auto",
    skip_bad: SkipBad = False,
    cache: Cache = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model file.")] = False,
) -> None:
    """Train a model that names your own parts, or their faces."""
    from mrcnn.faces.labels import has_face_labels
    from mrcnn.memory import CUES_IN_UNITS
    from mrcnn.outputs import write_dear_output
    from mrcnn.storage import require_writable

    if output.is_dir() or (output.exists() and not overwrite):
        raise InputError(f"{output} exists; name another file with --output, or pass --overwrite")
    require_writable(output, "name another file with --output")
    start = mrcnn.load(init) if init else None
    options: dict[str, Any] = {"coarse": start.coarse, "fine": start.fine} if start else {}
    options |= _given(coarse=coarse, fine=fine) | {"skip_bad": skip_bad, "cache": cache}
    if faces := has_face_labels(folder) if faces is None else faces:
        if solid is False or up != "auto" or align:
            raise InputError("a model of faces takes none of --surface, --up and --align")
        data: Any = mrcnn.FaceDataset.from_folder(folder, **options)
    else:
        solid = getattr(start, "kind", "solid") != "surface" if solid is None else solid
        options |= {name: getattr(start, name) for name in ("up", "align", "points") if hasattr(start, name)}
        options |= _given(
            up=None if up == "auto" else up, align=align or None, stretch=getattr(start, "stretch", 0) or None
        )
        data = mrcnn.VoxelDataset.from_folder(folder, solid=solid, **options)
    print(data)
    settings = _given(selection=selection, rotate=rotate, batch_size=batch_size)
    model = mrcnn.train(data, epochs, seed, recipe=recipe, device=device, init=start, **settings)
    saved = write_dear_output(output, model.encode(), None, overwrite)
    used = model.recipe
    print(f"Trained for {used.epochs} epochs, with rotate={used.rotate}, mirror={used.mirror}, scale={used.scale}")
    if "test_accuracy" in model.about:
        share = f"{model.about['test_accuracy']:.{2 if faces else 1}f} % of{' the faces of' if faces else ''}"
        print(f"Test accuracy: {share} {model.about['n_test']} shapes")
        if not faces:
            print(model.evaluate(data.split("test"), device=device).report)
    if not faces and model.cue in CUES_IN_UNITS:
        print("Size tells these classes apart, so new files must be in the same units")
    print(f"Saved {saved}" + ("" if saved == output else f", since {output} was made in the meantime"))


@app.command()
def predict(
    paths: Annotated[list[Path], Argument(help="Shape files, folders or zips.")],
    model: Model = None,
    output_format: Format = "table",
    up: ModelsUp = None,
    skip_bad: SkipBad = False,
) -> None:
    """Print the class of each shape or, with a model of faces, of each face."""
    loaded = _loaded(model)
    options = {"up": up} if isinstance(loaded, mrcnn.Classifier) else {}
    _print(loaded.predict(paths, skip_bad=skip_bad, **options), output_format)


@app.command()
def features(
    paths: Annotated[list[Path], Argument(help="STEP or mesh files, folders or zips.")],
    model: Annotated[Path | None, Option(help="A saved model of faces; by default the pretrained one.")] = None,
    output_format: Format = "table",
    output: Annotated[Path | None, Option("--output", "-o", help="A .png or .html picture of one part.")] = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Print the machining features of each part."""
    from mrcnn.shapes.read import is_one_shape

    is_one = len(paths) == 1 and is_one_shape(paths[0])
    if output and not is_one:
        raise InputError("--output draws one part; name a single file")
    loaded = mrcnn.load(model) if model else mrcnn.pretrained("features")
    if not isinstance(loaded, mrcnn.FaceModel):
        raise InputError(f"{model} names whole parts; use it with mrcnn predict")
    table = loaded.features(paths[0] if is_one else paths, skip_bad=skip_bad)
    _draw(table, output, paths[0], overwrite)
    _print(table, output_format)


@app.command()
def explain(
    path: Annotated[Path, Argument(help="A shape file.")],
    output: Annotated[Path, Option("--output", "-o", help="A .png picture, or a .html view that turns.")],
    model: Model = None,
    label: Annotated[str | None, Option(help="The class to explain; by default the predicted one.")] = None,
    method: Annotated[Literal["evidence", "gradcam"], Option(help="gradcam is the paper's map.")] = "evidence",
    up: ModelsUp = None,
    overwrite: Overwrite = False,
) -> None:
    """Show where on a shape the model finds its class."""
    explanation = _classifier(model).explain(path, label, up=up, method=method)
    _draw(explanation, output, path, overwrite)
    print(f"{explanation.title} -> {output}")


@app.command()
def evaluate(
    folder: Annotated[Path, Argument(help="A folder or zip with a subfolder for each class.")],
    model: Model = None,
    output_format: Format = "table",
    output: Annotated[Path | None, Option("--output", "-o", help="A .png of the confusion matrix.")] = None,
    skip_bad: SkipBad = False,
    overwrite: Overwrite = False,
) -> None:
    """Print the score of each class and the files that a model gets wrong; as CSV or JSON, a row a file."""
    if output and output.suffix.lower() != ".png":  # before the work, not after it
        raise InputError(f"{output}: the confusion matrix is saved as .png")
    evaluation = _classifier(model).evaluate(folder, skip_bad=skip_bad)
    if output_format == "table":
        print(evaluation, "", evaluation.confusion.to_string(), sep="\n")
    else:
        _print(evaluation.parts, output_format)
    _draw(evaluation, output, folder, overwrite)


@app.command()
def similar(
    part: Annotated[Path, Argument(help="A shape file.")],
    library: Library,
    count: Annotated[int, Option(help="How many parts to list.")] = 10,
    model: Annotated[Path | None, Option(help="A saved classifier, to add what it has learnt.")] = None,
    output_format: Format = "table",
    output: Annotated[Path | None, Option("--output", "-o", help="A .png contact sheet.")] = None,
    skip_bad: SkipBad = False,
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Print the parts of a library that are most like one."""
    table = mrcnn.similar(part, library, count, model=model and _classifier(model), skip_bad=skip_bad, cache=cache)
    _draw(table, output, part, overwrite)
    _print(table, output_format)


@app.command()
def duplicates(
    library: Library, output_format: Format = "table", skip_bad: SkipBad = False, cache: Cache = None
) -> None:
    """Print each file that holds the same part as another."""
    _print(mrcnn.duplicates(library, skip_bad=skip_bad, cache=cache), output_format)


@app.command()
def reproduce(
    profile: Annotated[Literal["quick", "paper"], Option(help="Synthetic parts, or the full study.")] = "quick",
    data: Annotated[str, Option(help="A local folder or zip, in place of a download.")] = "",
    dataset: Annotated[str, Option(help="modelnet10, modelnet40, or a name for your data.")] = "",
    output_dir: Annotated[str, Option(help="Where results/ and figures/ go; by default under build/.")] = "",
    epochs: Annotated[int, Option(help="Override the profile's epochs.")] = 0,
    seeds: Annotated[int, Option(help="Override the number of seeds.")] = 0,
    architectures: Annotated[str, Option(help="Override the architectures, as in base-max,wide-avg.")] = "",
    parts: Annotated[str, Option(help="Override the experiments, as in sweep,finals.")] = "",
    resume_from: Annotated[str, Option(help="A results folder whose runs need no repeating.")] = "",
    subset: Annotated[bool, Option("--subset", help="Use only the ModelNet10 meshes that the reference has.")] = False,
    grids: Annotated[str, Option(help="Grids of your own to add, as in 16x8,16x1.")] = "",
    fractions: Annotated[str, Option(help="Shares of refined cells to add, as in 0.2,0.8.")] = "",
    device: Device = "auto",
    jobs: Annotated[int, Option(help="Runs at once; by default one for each GPU, or for every four cores.")] = 0,
    check: Annotated[bool, Option("--check", help="Train nothing; score Table 2's weights on ModelNet10.")] = False,
) -> None:
    """Run notebooks 01 to 04 and print Table 2."""
    from mrcnn_study.reproduce import check_weights, reproduce
    from mrcnn_study.study import Study

    if check:
        print(check_weights(Study("paper", data, "modelnet10", output_dir)))
        return
    study = Study(profile, data, dataset, output_dir, epochs, seeds, architectures, parts, subset)
    print(reproduce(study, device, resume_from=resume_from, grids=grids, fractions=fractions, jobs=jobs))


def _print(table: Any, output_format: str) -> None:
    from mrcnn.tables import as_printed

    print(as_printed(table, output_format))


def _draw(result: Any, output: Path | None, source: Path, overwrite: bool) -> None:
    from mrcnn.outputs import write_output

    if output:
        write_output(output, result.encode(output.suffix), source, overwrite)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _loaded(model: Path | None) -> Any:
    if model is None:
        print("mrcnn: using the furniture model (ModelNet10); name one of your own with --model", file=sys.stderr)
    return mrcnn.load(model) if model else mrcnn.pretrained()


def _classifier(model: Path | None) -> Any:
    if not isinstance(loaded := _loaded(model), mrcnn.Classifier):
        raise InputError(f"{model} names faces; use it with mrcnn features")
    return loaded


def _tune_process() -> None:
    # Collecting garbage during torch's import, and again at exit, is a good part of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"mrcnn: warning: {message}\n"


def main() -> None:
    _tune_process()
    try:
        app()
    except (InputError, OSError, DivergedError) as error:
        sys.exit(f"mrcnn: error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("mrcnn: error: out of memory; choose a smaller grid or, for training, a smaller --batch-size")
