"""Running the notebook series with papermill, in this interpreter's environment."""

import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from mrcnn.errors import InputError
from mrcnn.storage import write_text
from mrcnn_study.study import Study

SERIES = ("01_voxelize", "02_train_sweeps", "03_memory_profile", "04_tables_and_figures")


class OwnKernel(AsyncKernelManager):
    """Ignores registered kernels, whose "python3" may belong to another environment."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)
        if sys.platform != "win32":  # private sockets, where other users cannot listen in as on TCP
            self.sockets = tempfile.TemporaryDirectory()
            self.transport, self.ip = "ipc", f"{self.sockets.name}/kernel"


def notebook_folder() -> Path:
    """In a wheel the notebooks lie inside this package; in a checkout, beside it."""
    packaged = Path(__file__).with_name("notebooks")
    return packaged if packaged.is_dir() else Path(__file__).parents[1]


def run_notebook(name: str, output: Path, **parameters: Any) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        papermill.execute_notebook(
            notebook_folder() / f"{name}.ipynb",
            output,
            parameters,
            progress_bar=False,
            stderr_file=sys.stderr,
            kernel_manager_class=OwnKernel,
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"{error.ename}: {error.evalue} (see {output})"
        raise InputError(f"{name}: {cause}") from None


def reproduce(study: Study, device: str = "auto", **sweep_parameters: Any) -> str:
    """Run notebooks 01 to 04, and return Table 2 and where the outputs are."""
    study.source  # noqa: B018  # download here, where the progress bar is seen
    executed = study.cache.parent / "notebooks" / study.name
    shared, on = asdict(study), {"device": device}
    shared["parts"] = shared.pop("experiments")
    for name in SERIES:
        print(f"Running {name}.ipynb", file=sys.stderr, flush=True)
        extra = {"02_train_sweeps": sweep_parameters | on, "03_memory_profile": on}.get(name, {})
        run_notebook(name, executed / f"{name}.ipynb", **shared, **extra)
    table = _without_last_column((study.results / "table2.md").read_text("utf-8"))
    if (comparison := study.results / "comparison.md").exists():
        table += f"\n\nBeside the reference and the paper\n\n{comparison.read_text('utf-8')}"
    places = {"Tables": study.results, "Figures": study.figures, "Executed notebooks": executed}
    lines = [f"{title}: {study.show(path)}/" for title, path in places.items()]
    return "\n".join(["\nTable 2\n", table, "", *lines])


def check_weights(study: Study) -> str:
    """Run notebook 00, and return its table."""
    if not (study.reference / "weights").is_dir():
        raise InputError(
            "the weights of Table 2 are in the repository; run this from a checkout, installed with pip -e"
        )
    study.source  # noqa: B018
    executed = study.cache.parent / "notebooks" / study.name / "00_check_the_weights.ipynb"
    run_notebook(executed.stem, executed, profile="paper", data=study.data, output_dir=study.output_dir)
    table = pd.read_csv(study.results / "check.csv").drop(columns=["device", "commit"])
    return f"{table.to_markdown(index=False)}\n\nAll pass. Executed notebook: {study.show(executed)}"


def _without_last_column(markdown: str) -> str:
    """The protocols are too wide for a terminal."""
    return "\n".join(line.rsplit("|", 2)[0] + "|" if "|" in line else line for line in markdown.splitlines())


def store_outputs(pattern: str = "*") -> None:
    """Run each matching notebook in place with its defaults, keeping no progress bars and no timings."""
    for path in sorted(notebook_folder().glob(f"{pattern}.ipynb")):
        notebook = nbformat.read(path, 4)
        NotebookClient(notebook, record_timing=False, kernel_manager_class=OwnKernel).execute()
        for cell in notebook.cells:
            if "outputs" in cell:
                cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        write_text(path, nbformat.writes(notebook) + "\n")
