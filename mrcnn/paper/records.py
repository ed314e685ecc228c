"""Run records on disk: one JSON file a run, named by its key, so that folders merge by copying."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mrcnn.storage import reading, write_text

Record = dict[str, Any]
COLUMNS = (
    *("dataset", "stage", "recipe", "architecture", "coarse", "fine", "kind", "selection", "seed", "epochs"),
    *("val_accuracy", "test_accuracy", "voted_accuracy", "n_train", "n_test", "seconds", "device", "commit"),
    *("status", "data", "key"),
)


def write_record(folder: Path, record: Record) -> None:
    lines = (f"{json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in record.items())
    write_text(folder / f"{record['key']}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def load_record(path: Path) -> Record:
    with reading(path, "run record"):
        return json.loads(path.read_bytes())


def read_record(folder: Path, key: str) -> Record | None:
    """The finished run, if any. A failure that another try could mend does not count as finished."""
    path = folder / f"{key}.json"
    record = load_record(path) if path.exists() else None
    return record if record and record["status"] in ("ok", "failed: diverged") else None


def to_table(records: Sequence[Record]) -> pd.DataFrame:
    table = pd.DataFrame(list(records), columns=list(COLUMNS))
    return table.astype({"n_train": "Int64", "n_test": "Int64"})
