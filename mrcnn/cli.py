"""The `mrcnn` command: thin wrappers that import what they need only when they run."""

import atexit
import gc
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import mrcnn
from mrcnn.errors import DivergedError, InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Coarse = Annotated[int, Option(help="Coarse cells a side.")]
Fine = Annotated[int, Option(help="Fine cells a side of a boundary cell; 1 gives a dense grid.")]
Solid = Annotated[bool, Option("--solid/--surface", help="Whether to fill the inside.")]
Up = Annotated[Literal["auto", "x", "y", "z"], Option(help="The files' up axis; auto is y for GLB, else z.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Name unreadable files and go on without them.")]
Rotation = Literal["auto", "none", "upright", "quarter", "any"]
Model = Annotated[Path | None, Option(help="A saved model; by default the ModelNet10 one.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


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
    output: Annotated[Path | None, Option("--output", "-o", help="A .npz or .binvox file, or a folder.")] = None,
    coarse: Coarse = 32,
    fine: Fine = 4,
    solid: Solid = True,
    up: Up = "z",
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where to voxelize.")] = "cpu",
    skip_bad: SkipBad = False,
) -> None:
    """Voxelize shapes. By default part.stl gives part.stl.npz, and parts/ gives parts-voxels/."""
    from mrcnn.shapes.files import find_shapes, is_collection
    from mrcnn.voxels.build import GridSettings, report_bad, voxelize_many

    if not is_collection(source):
        target = output or Path()
        target = target if target.suffix and not target.is_dir() else target / f"{source.name}.npz"
        if target.suffix.lower() not in (".npz", ".binvox"):
            raise InputError(f"{target}: the output must be a .npz or .binvox file, or a folder")
        grid = mrcnn.voxelize(source, coarse, fine, solid, up=up, device=device)
        (grid.save if target.suffix.lower() == ".npz" else grid.save_binvox)(target)
        print(f"{grid} -> {target}")
        return
    if output and output.suffix.lower() in (".npz", ".binvox"):
        raise InputError(f"{output}: the output for a folder of shapes is a folder, with a .npz file for each")
    files, errors = find_shapes(source), []
    folder = output or Path(f"{source.resolve().stem}-voxels")
    results = voxelize_many(list(files.values()), GridSettings(coarse, fine, solid, up), device)
    for name, result in zip(files, results, strict=True):
        if isinstance(result, InputError):
            errors.append(result)
        else:
            result.save(folder / f"{name}.npz")
    print(f"{len(files) - len(errors):,} grids -> {folder}")
    report_bad(errors, skip_bad)


@app.command()
def train(
    folder: Annotated[Path, Argument(help="A folder or zip with a subfolder for each class.")],
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")] = Path("model.safetensors"),
    epochs: Annotated[int | None, Option(help="By default 15 or more: the smaller the set, the more.")] = None,
    seed: Annotated[int, Option(help="Of the training; the split does not change with it.")] = 0,
    coarse: Coarse = 32,
    fine: Fine = 4,
    solid: Solid = True,
    recipe: Annotated[Literal["default", "paper"], Option(help="paper is the method as published.")] = "default",
    selection: Annotated[Literal["all", "gradcam", "random"] | None, Option(help="Which cells to refine.")] = None,
    rotate: Annotated[Rotation | None, Option(help="Rotation augmentation; by default, what the data allows.")] = None,
    up: Up = "auto",
    device: Device = "auto",
    skip_bad: SkipBad = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model file.")] = False,
) -> None:
    """Train a classifier on your own parts."""
    if output.is_dir() or (output.exists() and not overwrite):
        raise InputError(f"{output} exists; name another file with --output, or pass --overwrite")
    output.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=output.parent).close()  # fail now, not after training
    data = mrcnn.VoxelDataset.from_folder(folder, coarse, fine, solid, up=up, skip_bad=skip_bad)
    print(data)
    settings: dict[str, Any] = {name: value for name, value in (("selection", selection), ("rotate", rotate)) if value}
    model = mrcnn.train(data, epochs, seed, recipe=recipe, device=device, **settings)
    model.save(output)
    used = model.recipe
    print(f"Trained for {used.epochs} epochs, with rotate={used.rotate}, mirror={used.mirror}, scale={used.scale}")
    if "test_accuracy" in model.about:
        print(f"Test accuracy: {model.about['test_accuracy']:.1f} % of {model.about['n_test']} shapes")
    print(f"Saved {output}")


@app.command()
def predict(
    paths: Annotated[list[Path], Argument(help="Shape files, folders or zips.")],
    model: Model = None,
    output_format: Annotated[Literal["table", "csv", "json"], Option("--format", help="Of the output.")] = "table",
    up: Up = "auto",
    skip_bad: SkipBad = False,
) -> None:
    """Print the class of each shape."""
    from mrcnn.storage import to_csv

    classifier = mrcnn.load(model) if model else mrcnn.pretrained()
    table = classifier.predict(paths, up=up, skip_bad=skip_bad).round(4)
    if output_format == "csv":
        print(to_csv(table), end="")
    elif output_format == "json":
        print(json.dumps(table.to_dict("records"), indent=2))
    else:
        print(table.to_markdown(index=False, tablefmt="plain", disable_numparse=True))


@app.command()
def explain(
    path: Annotated[Path, Argument(help="A shape file.")],
    output: Annotated[Path, Option("--output", "-o", help="A .png picture, or a .html view that turns.")],
    model: Model = None,
    label: Annotated[str | None, Option(help="The class to explain; by default the predicted one.")] = None,
    method: Annotated[Literal["evidence", "gradcam"], Option(help="gradcam is the paper's map.")] = "evidence",
    up: Up = "auto",
) -> None:
    """Show where on a shape the model finds its class."""
    classifier = mrcnn.load(model) if model else mrcnn.pretrained()
    explanation = classifier.explain(path, label, up=up, method=method)
    explanation.save(output)
    print(f"{explanation.title} -> {output}")


@app.command()
def reproduce(
    profile: Annotated[Literal["quick", "paper"], Option(help="Synthetic parts, or the full study.")] = "quick",
    data: Annotated[str, Option(help="A local folder or zip, in place of a download.")] = "",
    dataset: Annotated[str, Option(help="modelnet10, modelnet40, or a name for your data.")] = "",
    output_dir: Annotated[str, Option(help="Where results/ and figures/ go.")] = "",
    epochs: Annotated[int, Option(help="Override the profile's epochs.")] = 0,
    seeds: Annotated[int, Option(help="Override the number of seeds.")] = 0,
    architectures: Annotated[str, Option(help="Override the architectures, as in base-max,wide-avg.")] = "",
    parts: Annotated[str, Option(help="Override the experiments, as in sweep,finals.")] = "",
    resume_from: Annotated[str, Option(help="A results folder whose runs need no repeating.")] = "",
) -> None:
    """Run notebooks 01 to 04 and print Table 2."""
    from mrcnn_study.reproduce import reproduce
    from mrcnn_study.study import Study

    study = Study(profile, data, dataset, output_dir, epochs, seeds, architectures, experiments=parts)
    print(reproduce(study, resume_from=resume_from))


def main() -> None:
    # Collecting garbage during torch's import, and again at exit, is a good part of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"mrcnn: warning: {message}\n"
    try:
        app()
    except (InputError, OSError, MemoryError, DivergedError) as error:
        sys.exit(f"mrcnn: error: {error}")
