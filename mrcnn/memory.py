"""What a classifier remembers of its training parts: how they looked to it, and how large they were.

The first tells a part that is like none of them. The second tells classes of one shape apart, such as
M4 and M10 washers, since a grid holds no size.
"""

import numpy as np
import torch
from torch import Tensor, nn

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.dimensions import Dimensions, dimensions_of
from mrcnn.lean import any_lean, is_unusual, usual_leans
from mrcnn.sizes import LEAST_ERRORS, choose_cue, distances, least_of_each_class, log_density, place_by
from mrcnn.vocabulary import share_of_new_words, vocabularies
from mrcnn.voxels.grid import Voxels

MOST_PARTS = 1024
USUAL_SHARE, MARGIN = 0.97, 1.15  # of the training parts that lie within the limit of another; and room beyond it
LEAST_LIMIT = 0.25  # of the spread of all embeddings, for classes whose parts are all but equal
RIVAL_RATIO = 1.5  # a class that looks so much less alike than the likest is not chosen for its size
FAR_SIZE = np.log(1.5)
CUES_IN_UNITS = ("size", "dimensions")


class Memory(nn.Module):
    """Maps the network's (B, classes) probabilities, (B, d) embeddings and the parts' `measures_of` to a verdict."""

    embeddings: Tensor  # (m, d) float16
    sides: Tensor  # (m, 3), in the files' units
    labels: Tensor  # (m,)
    limit: Tensor  # the distance beyond which an embedding is unfamiliar
    bandwidth: Tensor
    vocabulary: Tensor  # this and the next are as in vocabulary.py
    new_word_limits: Tensor
    lean_limits: Tensor  # as in lean.py

    def __init__(self, cue: str, classes: int, dimensions: Dimensions | None, **buffers: Tensor) -> None:
        super().__init__()
        self.cue, self.classes, self.dimensions = cue, classes, dimensions
        for name, value in buffers.items():
            self.register_buffer(name, value)

    @classmethod
    def of(
        cls, data: VoxelDataset, seen: VoxelDataset, embeddings: Tensor, symmetries: np.ndarray, may_use_size: bool
    ) -> "Memory":
        """The embeddings are of `seen`: the parts of `data`, and then perhaps the same again in other poses."""
        sides = torch.tensor(np.array([data.voxels(i).sides for i in range(len(data))]), dtype=torch.float32)
        cue, bandwidth, errors = choose_cue(data, sides) if may_use_size else ("shape", 1.0, 0)
        dimensions = None
        if errors >= 2 * LEAST_ERRORS and data.kind != "points":  # or there is no need to read the meshes again
            dimensions = dimensions_of(torch.from_numpy(data.signatures()), data.labels, len(data.classes), errors)
        vocabulary, new_word_limits = map(torch.from_numpy, vocabularies(seen))
        return cls(
            "dimensions" if dimensions else cue,
            len(data.classes),
            dimensions,
            embeddings=embeddings.half(),
            sides=sides.repeat(len(seen) // len(data), 1),
            labels=torch.as_tensor(seen.labels),
            limit=_limit_of(seen, embeddings),
            bandwidth=torch.tensor(bandwidth),
            vocabulary=vocabulary,
            new_word_limits=new_word_limits,
            lean_limits=torch.from_numpy(usual_leans(seen, symmetries)),
        )

    @classmethod
    def from_state(cls, cue: str, classes: int, state: dict[str, Tensor]) -> "Memory":
        """From what `state_dict` gives."""
        nested = {name.partition(".")[2]: state.pop(name) for name in list(state) if name.startswith("dimensions.")}
        state.setdefault("lean_limits", torch.from_numpy(any_lean(classes)))  # earlier files have none
        return cls(cue, classes, Dimensions(**nested) if nested else None, **state)

    def measures_of(self, voxels: Voxels, signature: np.ndarray | None) -> dict[str, np.ndarray]:
        """What `forward` takes of one part, by name, each as one row."""
        measures = {} if self.cue == "shape" else {"sides": voxels.sides}
        measures |= {} if signature is None else {"signature": signature}
        return {name: values[None].astype(np.float32) for name, values in measures.items()}

    def forward(
        self, probabilities: Tensor, embeddings: Tensor, sides: Tensor | None = None, signature: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The final probabilities, and whether each part is unlike all training parts of its likeliest class."""
        unlike = self._nearest(embeddings, self.embeddings.float())  # (B, classes)
        is_strange = unlike > self.limit
        if sides is not None:
            scores = probabilities.clamp(min=1e-4).log()
            if self.dimensions is None:
                apart = distances(place_by(sides, self.cue), place_by(self.sides, self.cue))
                scores = scores + log_density(apart, self.labels, self.classes, self.bandwidth)
            else:
                scores, is_far = self.dimensions(scores, signature)
                is_strange = is_strange | is_far
            is_rival = unlike <= torch.maximum(self.limit, RIVAL_RATIO * unlike.amin(1, keepdim=True))
            probabilities = scores.masked_fill(~is_rival, -1e4).softmax(1)
            if self.cue in CUES_IN_UNITS:
                longest = (each.amax(1, keepdim=True).log() for each in (sides, self.sides))
                is_strange = is_strange | (self._nearest(*longest) > FAR_SIZE)
        return probabilities, is_strange.gather(1, probabilities.argmax(1, keepdim=True))[:, 0]

    def is_strange_grid(self, voxels: Voxels, label: int) -> bool:
        """Not asked where dimensions count: there, a new series of a known family differs as much as a stranger."""
        if self.dimensions:
            return False
        new_words = share_of_new_words(voxels, self.vocabulary[label].numpy())
        return new_words > float(self.new_word_limits[label]) or is_unusual(voxels, self.lean_limits[label].numpy())

    def _nearest(self, found: Tensor, known: Tensor) -> Tensor:
        return least_of_each_class(distances(found, known), self.labels, self.classes)


def some_of_each_class(labels: np.ndarray) -> np.ndarray:
    """The indices of the parts to remember."""
    order = np.random.default_rng(0).permutation(len(labels))
    rank_in_class = np.empty(len(labels), int)
    for label in np.unique(labels):
        rank_in_class[order[labels[order] == label]] = np.arange((labels == label).sum())
    return np.sort(np.argsort(rank_in_class, kind="stable")[: max(MOST_PARTS, 8 * len(np.unique(labels)))])


def _limit_of(data: VoxelDataset, embeddings: Tensor) -> Tensor:
    """Each part is judged as a new one would be: by the others of its class, and not by its own copies."""
    is_other = torch.as_tensor((data.digests[:, None] != data.digests) & (data.labels[:, None] == data.labels))
    nearest = distances(embeddings, embeddings).masked_fill(~is_other, torch.inf).amin(1)[is_other.any(1)]
    least = LEAST_LIMIT * embeddings.std(0).norm()
    return torch.maximum(MARGIN * nearest.quantile(USUAL_SHARE), least) if len(nearest) else least
