"""What a classifier remembers of its training parts: how they looked to it, and how large they were.

The first tells a part that is like none of them. The second tells classes of one shape apart, such as
M4 and M10 washers, since a grid holds no size.
"""

import numpy as np
import torch
from torch import Tensor, nn

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.sizes import choose_cue, distances, least_of_each_class, log_density, place_by
from mrcnn.vocabulary import share_of_new_words, vocabularies
from mrcnn.voxels.grid import Voxels

MOST_PARTS = 1024
USUAL_SHARE, MARGIN = 0.97, 1.15  # of the training parts that lie within the limit of another; and room beyond it
LEAST_LIMIT = 0.25  # of the spread of all embeddings, for classes whose parts are all but equal
RIVAL_RATIO = 1.5  # a class that looks so much less alike than the likest is not chosen for its size
FAR_SIZE = np.log(1.5)


class Memory(nn.Module):
    """Maps the network's (B, classes) probabilities, (B, d) embeddings and (B, 3) sides to a verdict."""

    embeddings: Tensor  # (m, d) float16
    sides: Tensor  # (m, 3), in the files' units
    labels: Tensor  # (m,)
    limit: Tensor  # the distance beyond which an embedding is unfamiliar
    bandwidth: Tensor
    vocabulary: Tensor  # this and the next are as in vocabulary.py
    new_word_limits: Tensor

    def __init__(self, cue: str, classes: int, **buffers: Tensor) -> None:
        super().__init__()
        self.cue, self.classes = cue, classes
        for name, value in buffers.items():
            self.register_buffer(name, value)

    @classmethod
    def of(cls, data: VoxelDataset, seen: VoxelDataset, embeddings: Tensor, may_use_size: bool) -> "Memory":
        """The embeddings are of `seen`: the parts of `data`, and then perhaps the same again in other poses."""
        sides = torch.tensor(np.array([data.voxels(i).sides for i in range(len(data))]), dtype=torch.float32)
        cue, bandwidth = choose_cue(data, sides) if may_use_size else ("shape", 1.0)
        vocabulary, new_word_limits = map(torch.from_numpy, vocabularies(seen))
        return cls(
            cue,
            len(data.classes),
            embeddings=embeddings.half(),
            sides=sides.repeat(len(seen) // len(data), 1),
            labels=torch.as_tensor(seen.labels),
            limit=_limit_of(seen, embeddings),
            bandwidth=torch.tensor(bandwidth),
            vocabulary=vocabulary,
            new_word_limits=new_word_limits,
        )

    def forward(self, probabilities: Tensor, embeddings: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """The final probabilities, and whether each part is unlike all training parts of its likeliest class."""
        unlike = least_of_each_class(
            distances(embeddings, self.embeddings.float()), self.labels, self.classes
        )  # (B, classes)
        is_strange = unlike > self.limit
        if self.cue != "shape":
            apart = distances(place_by(sides, self.cue), place_by(self.sides, self.cue))
            is_rival = unlike <= torch.maximum(self.limit, RIVAL_RATIO * unlike.amin(1, keepdim=True))
            scores = probabilities.clamp(min=1e-4).log() + log_density(apart, self.labels, self.classes, self.bandwidth)
            probabilities = scores.masked_fill(~is_rival, -1e4).softmax(1)
        if self.cue == "size":
            longest = distances(sides.amax(1, keepdim=True).log(), self.sides.amax(1, keepdim=True).log())
            is_strange = is_strange | (least_of_each_class(longest, self.labels, self.classes) > FAR_SIZE)
        return probabilities, is_strange.gather(1, probabilities.argmax(1, keepdim=True))[:, 0]

    def has_new_surfaces(self, voxels: Voxels, label: int) -> bool:
        return share_of_new_words(voxels, self.vocabulary[label].numpy()) > float(self.new_word_limits[label])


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
