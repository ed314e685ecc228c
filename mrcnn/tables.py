"""Tables: as text for a terminal, a spreadsheet or a program, and with a picture."""

import json
from typing import Any

from pandas import DataFrame

from mrcnn.drawn import Drawn


class DrawnTable(Drawn, DataFrame):
    """A table with a picture. What is derived from one is an ordinary DataFrame."""

    _metadata = ["_drawing"]
    _drawing: Any

    def _ipython_display_(self) -> None:
        """The table, and the picture: turning where the notebook can show that, and otherwise still."""
        from IPython.display import display

        picture = {"image/png": self._repr_png_(), "text/plain": "<Figure>"}
        if hasattr(self, "view"):
            picture["application/vnd.plotly.v1+json"] = json.loads(self.view().to_json())
        display(DataFrame(self))
        display(picture, raw=True)


def to_csv(table: DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula is marked as text."""
    formula = r"^(?=[=@\t\r]|[+-](?![\d.]+$))"
    return table.replace(formula, "'", regex=True).to_csv(index=False, lineterminator="\n")


def as_printed(table: DataFrame, output_format: str) -> str:
    """As "json", "csv" or "table". Only JSON has lists: elsewhere numbers stand side by side."""
    table = DataFrame(table).round(4)
    if output_format == "json":
        return json.dumps(table.to_dict("records"), indent=2)
    if "faces" in table:
        table["faces"] = [" ".join(map(str, faces)) for faces in table.faces]
        for name in ("centre", "size"):
            at, vectors = table.columns.get_loc(name), table.pop(name)
            for i, axis in enumerate("xyz"):
                table.insert(at + i, f"{name}_{axis}", [vector[i] for vector in vectors])
    if output_format == "csv":
        return to_csv(table).removesuffix("\n")
    return table.to_markdown(index=False, tablefmt="plain", disable_numparse=True)
