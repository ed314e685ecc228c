"""Holding shapes of the training split out, and scoring on them."""

import numpy as np

from mrcnn.dataset.labelled import VoxelDataset

FOLDS = 3


def fold(data: VoxelDataset, number: int) -> tuple[VoxelDataset, VoxelDataset]:
    """The training split as (fit, held out). A fold is a run of consecutive files in each class.

    ModelNet's test shapes are the last-numbered of each class, so runs are more like them than random draws are.
    """
    train = data.split("train")
    is_held = np.zeros(len(train), bool)
    for label in np.unique(train.labels):
        is_held[np.array_split(np.flatnonzero(train.labels == label), FOLDS)[number % FOLDS]] = True
    return train.subset(~is_held), train.subset(is_held)


def drawn_from_each_class(data: VoxelDataset, count: int) -> np.ndarray:
    """Indices of training shapes, at random: a FeatureNet file's number tells which way its part lies."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(~data.is_test))
    return np.sort(np.concatenate([order[data.labels[order] == label][:count] for label in np.unique(data.labels)]))


def mean_class_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return _mean_over_classes(100 * (scores.argmax(1) == labels), labels)


def mean_class_loss(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The log loss, which on a small split is steadier than the accuracy."""
    return _mean_over_classes(-np.log(probabilities[np.arange(len(labels)), labels].clip(1e-9)), labels)


def _mean_over_classes(values: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([values[labels == label].mean() for label in np.unique(labels)]))
