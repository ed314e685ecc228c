"""Training one run, resumably, into its record."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

import torch
from filelock import FileLock

from mrcnn.classifier import Classifier
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import describe_device
from mrcnn.errors import DivergedError, InputError, is_out_of_memory
from mrcnn.inference import accuracy, probabilities
from mrcnn.training import Trainer
from mrcnn.winograd import Winograd
from mrcnn_study import probes
from mrcnn_study.checkpoints import load_checkpoint, save_checkpoint
from mrcnn_study.examples import snapshot_epochs
from mrcnn_study.provenance import current_commit
from mrcnn_study.records import DIVERGED, OK, Record, finished_record, set_aside
from mrcnn_study.runs import Run
from mrcnn_study.validation import mean_class_accuracy, mean_class_loss

GPU_CHECKPOINT_SECONDS = 5  # an epoch there can take less time than saving it


def execute(
    run: Run, data: VoxelDataset, folder: Path, device: torch.device, on_epoch: Callable[[], object] = lambda: None
) -> Record:
    """Train or resume a run in `folder`, unless another process has finished it meanwhile."""
    record = run.blank_record(data)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{record.key}.lock"):
        if finished := finished_record(folder, record.key):
            return finished
        if _is_damaged(path := folder / f"{record.key}.json"):
            set_aside(path, "is damaged")
        record.device, record.commit, record.status = describe_device(device), current_commit(), OK
        checkpoint = folder / f"{record.key}.checkpoint"
        try:
            trainer = _train(run, data, record, checkpoint, device, on_epoch)
            if run.stage != "search":
                _test(trainer, data.split("test"), record, run.probed)
            if not run.is_validated and run.seed == 0:
                _keep_model(trainer, record, folder)
        except DivergedError as error:
            record.status, record.error = DIVERGED, str(error)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            record.status, record.error = "failed: out of memory", str(error).partition("\n")[0]
        record.save(folder)
        checkpoint.unlink(missing_ok=True)
    return record


def _is_damaged(unfinished: Path) -> bool:
    """Unless it is the record of a failure."""
    try:
        return not str(Record.load(unfinished).status).startswith("failed")
    except InputError:
        return True


def _train(
    run: Run, data: VoxelDataset, record: Record, checkpoint: Path, device: torch.device, on_epoch: Callable[[], object]
) -> Trainer:
    validation = data.split("validation") if run.is_validated else None
    trainer = Trainer(data.split("fit" if run.is_validated else "train"), run.recipe, run.seed, device, rule=run.rule)
    epochs, embeddings = trainer.schedule.epochs, {}
    try:
        embeddings = load_checkpoint(checkpoint, trainer)
    except InputError:  # its checksum is tested before anything is restored
        set_aside(checkpoint, "is damaged")
    saved = time.monotonic()
    for epoch in trainer.epochs():
        if validation:
            with Winograd() if trainer.suits_cpu_shortcuts and device.type == "cpu" else nullcontext():
                scores = probabilities(trainer.network, probes.prepared(trainer, validation), trainer.recipe)
            trainer.history[-1]["val_accuracy"] = mean_class_accuracy(scores, validation.labels)
        if run.probed and epoch in (*snapshot_epochs(epochs), epochs):
            embeddings[str(epoch)] = probes.embeddings(trainer, data)
        if device.type == "cpu" or time.monotonic() - saved > GPU_CHECKPOINT_SECONDS:
            save_checkpoint(checkpoint, trainer, embeddings)
            saved = time.monotonic()
        on_epoch()

    record.epochs, record.settings, record.n_train = epochs, asdict(trainer.recipe), trainer.schedule.shapes
    record.seconds = round(sum(row["seconds"] for row in trainer.history), 2)
    record.loss_curve = [round(row["loss"], 4) for row in trainer.history]
    record.embeddings = embeddings or None
    if validation:
        _validate(trainer, validation, record)
    return trainer


def _validate(trainer: Trainer, validation: VoxelDataset, record: Record) -> None:
    record.val_curve = [round(row["val_accuracy"], 2) for row in trainer.history]
    record.val_accuracy = trainer.history[-1]["val_accuracy"]
    recipe, labels = trainer.recipe, validation.labels
    voted = probabilities(trainer.network, probes.prepared(trainer, validation), recipe, recipe.views)
    record.val_voted_accuracy = mean_class_accuracy(voted, labels)
    record.val_loss = mean_class_loss(voted, labels)


def _test(trainer: Trainer, test: VoxelDataset, record: Record, probed: bool) -> None:
    network, recipe, resident = trainer.network, trainer.recipe, probes.prepared(trainer, test)
    predicted = probabilities(network, resident, recipe).argmax(1)
    record.n_test, record.test_accuracy = len(test), accuracy(predicted, test.labels)
    record.predictions = predicted.tolist()
    if recipe.views > 1:
        voted = probabilities(network, resident, recipe, recipe.views)
        record.voted_accuracy = accuracy(voted.argmax(1), test.labels)
        record.voted_predictions = voted.argmax(1).tolist()
        record.voted_per_mille = (voted * 1000).round().astype(int).tolist()
    if probed:
        probes.deletion_test(trainer, test, record)


def _keep_model(trainer: Trainer, record: Record, folder: Path) -> None:
    model = Classifier.from_trainer(trainer)
    model.remember(trainer.data, "cpu")
    model.about |= {"dataset": record.dataset, "run": record.key, "n_test": record.n_test}
    model.about["test_accuracy"] = record.voted_accuracy or record.test_accuracy
    model.save(folder / f"{record.key}.safetensors")
