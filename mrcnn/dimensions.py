"""Naming catalogue parts by their real dimensions, which a grid is too coarse to hold, and has no unit for.

Each part has a signature (signature.py), and a class scores by the distance to its nearest training part.
"""

import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.signature import without_units
from mrcnn.sizes import LEAST_ERRORS, distances, least_of_each_class

STEEPNESS, NETWORK_WEIGHT = 50, 1 / 3  # of the distance, and of the network's log probability
SHRINKAGE = 4  # towards a metric that weighs all directions alike
MOST_ERRORS = 0.12  # of the parts
MOST_LEFT, MOST_LEFT_ELSEWHERE = 2 / 3, 0.2  # of the errors made without units: all, and those between unlike classes
CLOSE_CALL, CONFUSED = 0.9, 0.3  # of the distance to the other class; and of two classes' parts
USUAL_SHARE, ROOM = 0.95, 0.25  # of the training parts that lie within the limit; and of the way to the next class
FOLDS = 5


def dimensions_of(signatures: Tensor, labels: np.ndarray, classes: int, errors_by_shape: int) -> "Dimensions | None":
    """They tie a model to its files' units, so they must name the training parts well, and better than without.

    A part that could not be measured has a row of NaN, and is left out unless its whole class is such.
    """
    is_measured = ~signatures[:, 0].isnan()
    signatures, own = signatures[is_measured], torch.as_tensor(labels)[is_measured]
    if len(own) < 2 * LEAST_ERRORS:
        return None
    if set(own.tolist()) != set(labels.tolist()):
        warnings.warn("a class has no mesh to measure, so the model cannot go by walls and gaps", stacklevel=2)
        return None
    apart = _judged_as_new(signatures, own)
    unit_free = _judged_as_new(torch.from_numpy(without_units(signatures.numpy())), own)
    are_alike = _are_alike(apart, own, classes)

    def do_count(is_forgiven: Tensor, most_left: float) -> bool:
        errors, without = (int((~is_forgiven[own, own[each.argmin(1)]]).sum()) for each in (apart, unit_free))
        without = min(without, round(errors_by_shape * len(own) / len(labels)))
        return errors <= min(MOST_ERRORS * len(own), most_left * without, without - 2 * LEAST_ERRORS)

    # Classes that are left to the network, as those of a small hole, must not cost the others their dimensions.
    if not (do_count(torch.eye(classes, dtype=torch.bool), MOST_LEFT) or do_count(are_alike, MOST_LEFT_ELSEWHERE)):
        return None
    metric, limit = _metric(signatures, own).half(), _limit(apart, own)
    return Dimensions(signatures=signatures.half(), labels=own, metric=metric, are_alike=are_alike, limit=limit)


class Dimensions(nn.Module):
    """Weighs (B, d) signatures into the network's (B, classes) log probabilities, and says which classes are far."""

    signatures: Tensor  # (m, d) float16, of the training parts
    labels: Tensor  # (m,)
    metric: Tensor  # (d, d) float16
    are_alike: Tensor  # (classes, classes) bool
    limit: Tensor  # the distance beyond which a part is far

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, scores: Tensor, signatures: Tensor) -> tuple[Tensor, Tensor]:
        """A part that could not be measured keeps its scores, and is far from all."""
        metric = self.metric.float()
        apart = distances(signatures @ metric, self.signatures.float() @ metric).nan_to_num()
        nearest = least_of_each_class(apart, self.labels, self.are_alike.shape[0])
        # Classes that signatures confuse, as two that differ by a small hole, share a score. The network decides there.
        shared = torch.where(self.are_alike, nearest[:, None], 1e9).amin(2)
        is_unmeasured = signatures[:, :1].isnan()
        weighed = NETWORK_WEIGHT * scores - STEEPNESS * shared
        return torch.where(is_unmeasured, scores, weighed), is_unmeasured | (shared > self.limit)


def _are_alike(apart: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, classes): whether the parts of two are often about as near to the other class as to their own."""
    members, nearest = F.one_hot(labels, classes).float(), least_of_each_class(apart, labels, classes)
    parts = members.sum(0)
    is_close = (CLOSE_CALL * nearest <= nearest.gather(1, labels[:, None])) & (parts[labels, None] > 1)
    close_calls = members.T @ is_close.float()
    return (close_calls + close_calls.T >= CONFUSED * (parts[:, None] + parts)).fill_diagonal_(True)


def _metric(signatures: Tensor, labels: Tensor) -> Tensor:
    """It shrinks the directions that vary within a class, as a bracket's outline does, and so keeps its gauge."""
    members = F.one_hot(labels).float()
    centres = members.T @ signatures / members.sum(0).clamp(min=1)[:, None]
    within = (signatures - members @ centres).double().T.cov()
    within += (SHRINKAGE * within.diagonal().mean() + 1e-12) * torch.eye(len(within))
    metric = torch.linalg.cholesky(within).inverse().T.float()
    return metric * (signatures.var(0).sum() / (signatures @ metric).var(0).sum()).sqrt()


def _limit(apart: Tensor, labels: Tensor) -> Tensor:
    """As far as a part usually is from its own class, and a little further if the next class leaves room."""
    is_own = labels[:, None] == labels
    own, other = (apart.masked_fill(mask, torch.inf).amin(1) for mask in (~is_own, is_own))
    usual = own[own.isfinite()].quantile(USUAL_SHARE)
    return usual + ROOM * (other.median() - usual).clamp(min=0)


def _judged_as_new(signatures: Tensor, labels: Tensor) -> Tensor:
    """(m, m): how far each part is from the others, by a metric that it had no share in.

    Its copies do not count, unless its class holds nothing else.
    """
    apart, folds = torch.empty(len(labels), len(labels)), torch.arange(len(labels)) % FOLDS
    for fold in range(FOLDS):
        placed = signatures @ _metric(signatures[folds != fold], labels[folds != fold])
        apart[folds == fold] = distances(placed[folds == fold], placed)
    is_copy = distances(signatures, signatures) < 1e-3
    is_copy &= ((labels[:, None] == labels) & ~is_copy).any(1, keepdim=True)
    return apart.masked_fill(is_copy.fill_diagonal_(True), torch.inf)
