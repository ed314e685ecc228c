"""Multi-resolution 3D CNNs on two-level voxels (Ghadai et al., 2021)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mrcnn.errors import InputError

if TYPE_CHECKING:
    from mrcnn.batches import collate
    from mrcnn.classifier import Classifier
    from mrcnn.dataset.labelled import VoxelDataset
    from mrcnn.faces.dataset import FaceDataset
    from mrcnn.faces.model import FaceModel
    from mrcnn.models import load, pretrained, train
    from mrcnn.networks import MRCNN
    from mrcnn.recipe import Architecture, Recipe
    from mrcnn.search.library import duplicates, similar
    from mrcnn.shapes.parts import write_parts
    from mrcnn.voxels.build import voxelize
    from mrcnn.voxels.grid import Voxels

__version__ = "0.1.0"

# Imported on first use, so that voxelizing never waits for torch.
_HOMES = {
    "voxelize": "voxels.build",
    "Voxels": "voxels.grid",
    "VoxelDataset": "dataset.labelled",
    "write_parts": "shapes.parts",
    "collate": "batches",
    "MRCNN": "networks",
    **dict.fromkeys(["Architecture", "Recipe"], "recipe"),
    **dict.fromkeys(["duplicates", "similar"], "search.library"),
    "Classifier": "classifier",
    "FaceDataset": "faces.dataset",
    "FaceModel": "faces.model",
    **dict.fromkeys(["load", "pretrained", "train"], "models"),
}
__all__ = [
    "MRCNN", "Architecture", "Classifier", "FaceDataset", "FaceModel", "InputError", "Recipe", "VoxelDataset", "Voxels",
    "collate", "duplicates", "load", "pretrained", "similar", "train", "voxelize", "write_parts",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mrcnn' has no attribute {name!r}")
    return getattr(import_module(f"mrcnn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
