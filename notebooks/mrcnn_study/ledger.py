"""Tables that grow a row at a time, so that a long notebook can stop and resume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from mrcnn.device import describe_device
from mrcnn_study.provenance import current_commit
from mrcnn_study.results import Results
from mrcnn_study.study import Study


@dataclass(frozen=True)
class Ledger:
    study: Study
    folder: str  # within the results
    device: torch.device
    resume: bool
    digits: int = 2

    def table(self, name: str, results: Path | None = None) -> pd.DataFrame:
        path = (results or self.study.results) / self.folder / f"{name}.csv"
        return pd.read_csv(path, dtype={"commit": str, "data": str}) if path.exists() else pd.DataFrame()

    def is_wanted(self, name: str, **key: Any) -> bool:
        return not (self.resume and len(_rows_like(self.table(name), key)))

    def keep(self, name: str, key: dict[str, Any], **values: Any) -> None:
        """Save one row at once, in place of an earlier one with the same key."""
        hardware = {"device": describe_device(self.device), "threads": torch.get_num_threads()}
        results, row = Results(self.study), key | values | hardware | {"commit": current_commit()}
        with results.lock():
            table = self.table(name)
            rows = pd.concat([table.drop(_rows_like(table, key).index), pd.DataFrame([row])], ignore_index=True)
            results.write_table(f"{self.folder}/{name}", rows.round(self.digits))

    def shown(self, name: str, *columns: str) -> pd.DataFrame:
        """This run's rows or, in the quick profile, the committed ones."""
        rows = self.table(name, Study("paper").reference if self.study.is_quick else None)
        return rows[list(columns)] if columns and len(rows) else rows


def _rows_like(rows: pd.DataFrame, key: dict[str, Any]) -> pd.DataFrame:
    return rows[(rows[list(key)] == pd.Series(key)).all(axis=1)] if len(rows) else rows
