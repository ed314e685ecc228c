"""A trainer's state on disk, so that a killed run carries on to the same result."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mrcnn.feed import FreshGrids
from mrcnn.invariance import Trial
from mrcnn.recipe import Recipe
from mrcnn.storage import write_bytes
from mrcnn.training import Trainer
from mrcnn.weights import encode_tensors, read_tensors


def save_checkpoint(path: Path, trainer: Trainer, notes: dict[str, Any]) -> None:
    tensors = {f"network/{name}": value for name, value in trainer.network.state_dict().items()}
    for index, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    header: dict[str, Any] = {"history": trainer.history, "notes": notes, "recipe": asdict(trainer.recipe)}
    if isinstance(trainer.feed, FreshGrids):
        header["trial"] = asdict(trainer.feed.trial)
    write_bytes(path, encode_tensors("checkpoint", header, tensors))


def load_checkpoint(path: Path, trainer: Trainer) -> dict[str, Any]:
    """Restore a new trainer of the same run, and return the notes."""
    header, tensors = read_tensors(path, "checkpoint")
    by_owner: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        owner, _, name = key.partition("/")
        by_owner[owner][name] = value
    trainer.network.load_state_dict(by_owner.pop("network"))
    parameters = [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]
    for index, state in by_owner.items():
        parameter = parameters[int(index)]
        # Fused optimizers need the state in the parameter's own memory layout.
        trainer.optimizer.state[parameter] = {
            name: torch.empty_like(parameter).copy_(value) if value.dim() else value.to(trainer.device)
            for name, value in state.items()
        }
    trainer.history = header["history"]
    if isinstance(trainer.feed, FreshGrids):
        trainer.feed.recipe, trainer.feed.trial = Recipe(**header["recipe"]), Trial(**header["trial"])
    return header["notes"]
