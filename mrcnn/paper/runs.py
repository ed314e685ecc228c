"""Training one run of a sweep, resumably, into its record."""

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from mrcnn.classifier import Classifier
from mrcnn.dataset.store import VoxelDataset
from mrcnn.errors import DivergedError
from mrcnn.learning.devices import describe_device
from mrcnn.learning.inference import accuracy, make_resident, probabilities
from mrcnn.learning.training import Trainer
from mrcnn.paper import probes
from mrcnn.paper.examples import snapshot_epochs
from mrcnn.paper.plan import Run
from mrcnn.paper.records import Record, read_record, write_record
from mrcnn.provenance import current_commit

GPU_CHECKPOINT_SECONDS = 5  # an epoch there can take less time than saving it


def execute(
    run: Run, data: VoxelDataset, folder: Path, device: torch.device, on_epoch: Callable[[], object] = lambda: None
) -> Record:
    """Train or resume a run in `folder`, unless another process has finished it meanwhile."""
    key = run.key(data)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{key}.lock"):
        if record := read_record(folder, key):
            return record
        checkpoint = folder / f"{key}.checkpoint"
        record = run.describe(data) | {"device": describe_device(device), "commit": current_commit()}
        try:
            record |= {"status": "ok"} | _train(run, data, checkpoint, device, on_epoch)
        except DivergedError as error:
            record |= {"status": "failed: diverged", "error": str(error)}
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError) and "memory" not in str(error):
                raise
            record |= {"status": "failed: out of memory", "error": str(error).partition("\n")[0]}
        write_record(folder, record)
        checkpoint.unlink(missing_ok=True)
    return record


def _train(
    run: Run, data: VoxelDataset, checkpoint: Path, device: torch.device, on_epoch: Callable[[], object]
) -> Record:
    is_final = run.stage == "final"
    validation = None if is_final else data.split("validation")
    trainer = Trainer(data.split("train" if is_final else "fit"), run.recipe, run.seed, device, validation)
    network, recipe = trainer.network, trainer.recipe
    if checkpoint.exists():
        trainer.load_state(checkpoint)
    saved = time.monotonic()
    for epoch in range(len(trainer.history) + 1, trainer.epochs + 1):
        trainer.run_epoch()
        if run.probed and (epoch in snapshot_epochs(trainer.epochs) or epoch == trainer.epochs):
            trainer.notes[str(epoch)] = probes.embeddings(network, data, recipe, device)
        if not trainer.on_gpu or time.monotonic() - saved > GPU_CHECKPOINT_SECONDS:
            trainer.save_state(checkpoint)
            saved = time.monotonic()
        on_epoch()

    record: dict[str, Any] = {
        "epochs": trainer.epochs,
        "settings": asdict(recipe),
        "seconds": round(sum(epoch["seconds"] for epoch in trainer.history), 2),
        "n_train": len(trainer.resident.data),
        "loss_curve": [round(epoch["loss"], 4) for epoch in trainer.history],
    }
    if trainer.validation:
        record["val_curve"] = [round(epoch["val_accuracy"], 2) for epoch in trainer.history]
        record["val_accuracy"] = trainer.history[-1]["val_accuracy"]
        record |= probes.validation_scores(network, trainer.validation, recipe)
    if run.stage == "search":
        return record

    test = data.split("test")
    resident = make_resident(test, recipe, device)
    predicted = probabilities(network, resident, recipe).argmax(1)
    record |= {"n_test": len(test), "test_accuracy": accuracy(predicted, test.labels)}
    record["predictions"] = predicted.tolist()
    if recipe.views > 1:
        voted = probabilities(network, resident, recipe, recipe.views)
        record["voted_accuracy"] = accuracy(voted.argmax(1), test.labels)
        record["voted_predictions"] = voted.argmax(1).tolist()
        record["voted_per_mille"] = (voted * 1000).round().astype(int).tolist()
    if run.probed:
        record |= {"embeddings": trainer.notes} | probes.deletion_test(network, resident, recipe)
    if is_final and run.seed == 0:
        model = Classifier.from_trainer(trainer)
        model.about |= {"dataset": run.dataset, "run": run.key(data), "n_test": len(test)}
        model.about["test_accuracy"] = record.get("voted_accuracy", record["test_accuracy"])
        model.save(checkpoint.with_suffix(".safetensors"))
    return record
