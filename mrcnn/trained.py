"""What every trained model holds, and its file."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from mrcnn.device import describe_device
from mrcnn.networks import MRCNN
from mrcnn.recipe import Recipe
from mrcnn.storage import StrPath, write_bytes
from mrcnn.training import Trainer
from mrcnn.weights import encode_tensors

MEMORY_PREFIX = "memory/"


@dataclass(eq=False, repr=False)
class Trained:
    network: MRCNN  # an ordinary module, on the CPU
    classes: list[str]
    coarse: int
    fine: int
    recipe: Recipe
    history: list[dict[str, float]]  # a row an epoch
    about: dict[str, Any]  # how it was trained, and its test accuracy

    def save(self, path: StrPath) -> None:
        write_bytes(path, self.encode())

    def encode(self) -> bytes:
        """The content of the file that `save` writes."""
        header = {field.name: getattr(self, field.name) for field in fields(self)}
        header["recipe"] = asdict(self.recipe)
        tensors = header.pop("network").state_dict()
        if memory := header.get("memory"):
            header["memory"], tensors = memory.cue, tensors | memory.state_dict(prefix=MEMORY_PREFIX)
        return encode_tensors("model", header, tensors)

    @staticmethod
    def fields_from(trainer: Trainer) -> dict[str, Any]:
        about = {
            "seed": trainer.schedule.seed,
            "n_train": len(trainer.data),
            "device": describe_device(trainer.device),
            "custom_network": trainer.has_custom_network,
        }
        of_data = {name: getattr(trainer.data, name) for name in ("classes", "coarse", "fine")}
        network = trainer.network.cpu().eval()
        return {"network": network, "recipe": trainer.recipe, "history": trainer.history, "about": about} | of_data
