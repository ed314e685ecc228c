"""Running single cells of a notebook, so that what stands in them can be tested."""

from pathlib import Path

import jupytext

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def run_cells(notebook, tag, **given):
    """The namespace after the notebook's imports and its cells with this tag, with `given` at hand."""
    code = [cell for cell in jupytext.read(NOTEBOOKS / f"{notebook}.py").cells if cell.cell_type == "code"]
    tagged = [cell.source for cell in code if tag in cell.metadata.get("tags", ())]
    assert tagged
    namespace = {"__name__": __name__} | given
    for source in [code[1].source.partition("check_parameters(globals())")[0], *tagged]:
        exec(source, namespace)
    return namespace
