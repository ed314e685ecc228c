"""Whether a part's real sides tell its class, and how likely given sides are in each class."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mrcnn.batches import unpack_on_device
from mrcnn.dataset.labelled import VoxelDataset

BANDWIDTHS = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28)  # of the logarithm of a side
LEAST_ERRORS = 4  # that size must mend


def choose_cue(data: VoxelDataset, sides: Tensor) -> tuple[str, float, int]:
    """What predictions rest on, "shape", "proportions" too or "size" too; its bandwidth; and the errors left.

    Size ties a model to its files' units, so it must earn its place. Each part is classified by the others, from a
    rough grid. Size counts if it mends most errors, or all but ends those between two classes of one shape.
    """
    labels, classes, digests = torch.as_tensor(data.labels), len(data.classes), torch.as_tensor(data.digests)
    is_copy = (digests[:, None] == digests) & (distances(place_by(sides, "size"), place_by(sides, "size")) < 1e-3)
    is_copy &= ((labels[:, None] == labels) & ~is_copy).any(1, keepdim=True)  # unless a class holds nothing else
    is_copy.fill_diagonal_(True)
    grids = unpack_on_device(torch.as_tensor(data.occupied_bits), data.coarse**3).reshape(-1, 1, *[data.coarse] * 3)
    rough = torch.cat([F.adaptive_avg_pool3d(some.float(), 8).flatten(1) for some in grids.split(64)])
    unlike = least_of_each_class(distances(rough, rough).masked_fill(is_copy, 1e9), labels, classes)

    errors, bandwidths = {}, {}
    for cue in ("proportions", "size"):
        apart = distances(place_by(sides, cue), place_by(sides, cue)).masked_fill(is_copy, 99)
        fits = {width: log_density(apart, labels, classes, width) for width in BANDWIDTHS}
        # The one that best tells the classes apart. Where sides cannot, a narrow one would only add noise.
        bandwidths[cue] = min(fits, key=lambda width: float(F.cross_entropy(fits[width], labels)))
        predicted = (fits[bandwidths[cue]] - 6 * (unlike + 0.1).log()).argmax(1)
        counts = torch.bincount(labels * classes + predicted, minlength=classes**2).view(classes, classes)
        errors[cue] = (counts + counts.T).triu(1)  # between each two classes
    without, with_size, parts = errors["proportions"], errors["size"], torch.bincount(labels, minlength=classes)
    are_twins = (without >= 0.25 * (parts[:, None] + parts)) & (with_size <= 0.1 * without)
    mends_most = with_size.sum() <= 0.4 * without.sum() and (without - with_size).sum() >= 2 * LEAST_ERRORS
    if mends_most or (are_twins & (without - with_size >= LEAST_ERRORS)).any():
        return "size", bandwidths["size"], int(with_size.sum())
    return "proportions" if data.stretch else "shape", bandwidths["proportions"], int(without.sum())


def place_by(sides: Tensor, cue: str) -> Tensor:
    """Where a part lies among others by its (n, 3) sides, whichever way it is turned."""
    logarithms = sides.log().sort(1, descending=True).values
    return logarithms if cue == "size" else logarithms - logarithms[:, :1]


def log_density(apart: Tensor, labels: Tensor, classes: int, bandwidth: float | Tensor) -> Tensor:
    """(B, m) distances -> (B, classes), by a Student kernel, whose heavy tail forgives a new size."""
    members = F.one_hot(labels, classes).float()
    kernel = (1 + (apart / bandwidth).square() / 3) ** -3 / bandwidth**3
    return (kernel @ (members / members.sum(0).clamp(min=1))).clamp(min=1e-30).log()


def distances(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.double(), b.double()  # or the squares would swallow small differences
    return (a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T).clamp(min=0).sqrt().float()


def least_of_each_class(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(B, m) -> (B, classes)."""
    return values.new_full((values.shape[0], classes), 1e9).scatter_reduce(1, labels.expand_as(values), values, "amin")
