"""The few shapes and epochs that the figures draw."""

import numpy as np

from mrcnn.dataset.labelled import VoxelDataset

EXAMPLES = 6


def example_indices(data: VoxelDataset) -> list[int]:
    """The first test shape of classes spread evenly over the list: picked by rule, not by looks."""
    tested = np.unique(data.labels[data.is_test])
    classes = tested[np.unique(np.linspace(0, len(tested) - 1, EXAMPLES).round().astype(int))]
    return [int(np.flatnonzero(data.is_test & (data.labels == label))[0]) for label in classes]


def snapshot_epochs(epochs: int) -> tuple[int, int]:
    """The paper's epochs 5 and 15, or what a short run has in their place."""
    return (5, 15) if epochs >= 15 else (min(epochs, max(2, epochs // 3)), epochs)
