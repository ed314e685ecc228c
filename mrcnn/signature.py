"""Numbers that describe a part, whatever its format, tessellation, position and pose."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import norm

from mrcnn.errors import InputError
from mrcnn.shapes.many import read_each
from mrcnn.shapes.read import Shape, read_shape
from mrcnn.thickness import BINS, STEP, spectra
from mrcnn.voxels.build import read_geometry
from mrcnn.voxels.pose import sides_of, surface_samples

SAMPLES, RAYS = 2048, 512
SIZES = 4  # the first numbers: logarithms of lengths that are exact integrals over the surface
SIZE_WEIGHT = 0.1  # of those, in a distance: a part ten times as large is about as far as another family
THICKNESSES, THICKNESS_WEIGHT = 2 * BINS, 0.3  # the last numbers, as in thickness.py
LENGTH = 2 * SIZES + 6 * 7 + 7 * 5 + THICKNESSES
_PAIRS = np.random.default_rng(0).integers(SAMPLES, size=(2, 4 * SAMPLES))


def signatures_of(sources: Sequence[Any], with_thickness: bool, progress: bool) -> list[np.ndarray | InputError]:
    return list(read_each(partial(_of_source, with_thickness=with_thickness), sources, progress, "measuring"))


def measured(sources: Sequence[Any], progress: bool = False) -> np.ndarray:
    """(n, LENGTH): signatures with gaps and walls, and a row of NaN for a source that is no readable mesh."""
    found = signatures_of(sources, with_thickness=True, progress=progress)
    rows = [np.full(LENGTH, np.nan) if isinstance(each, InputError) else each for each in found]
    return np.array(rows, np.float32).reshape(-1, LENGTH)


def _of_source(source: Any, with_thickness: bool) -> np.ndarray:
    shape = read_shape(source) if with_thickness else read_geometry(source)  # a grid is too coarse to be measured
    if with_thickness and not len(shape.faces):
        raise InputError("a point cloud has no walls to measure")
    return signature(shape, with_thickness)


def signature(shape: Shape, with_thickness: bool) -> np.ndarray:
    """Its sizes, its proportions and two histograms of its shape. Its gaps and walls make that LENGTH numbers."""
    sides_of(shape)  # refuses what has no extent
    centre, area, spreads = moments(shape)
    radius = float(norm(spreads))
    sizes = np.log(np.append(spreads, np.sqrt(area)) + 0.01 * radius)
    points, normals = surface_samples(shape, SAMPLES)
    points = (points - centre) / radius
    outwards = (points * normals).sum(1) / norm(points, axis=1).clip(1e-9)
    facing = np.copysign(1, outwards.sum())  # -1 for a mesh that is inside out
    between = points[_PAIRS[0]] - points[_PAIRS[1]]
    numbers = [
        SIZE_WEIGHT * sizes,
        0.3 * (sizes - np.log(radius)),
        _histogram(norm(points, axis=1) / 2, (1 + facing * outwards) / 2, 6, 7),
        _histogram(norm(between, axis=1) / 3.5, np.abs(normals[_PAIRS].prod(0).sum(1)), 7, 5),
    ]
    if with_thickness:
        corners, rays = ((shape.vertices - centre) / radius)[shape.faces], slice(None, None, SAMPLES // RAYS)
        numbers.append(THICKNESS_WEIGHT * spectra(corners, points[rays], facing * normals[rays], radius).ravel())
    return np.concatenate(numbers, dtype=np.float32)


def without_units(signatures: np.ndarray) -> np.ndarray:
    """The (n, LENGTH) signatures of the same parts, each scaled to an area of about 1, less their sizes."""
    shifts = np.rint(signatures[:, SIZES - 1] / SIZE_WEIGHT / STEP).astype(int)
    bins = (np.arange(BINS) + shifts[:, None, None]) % BINS
    shifted = np.take_along_axis(signatures[:, -THICKNESSES:].reshape(-1, 2, BINS), bins, 2)
    return np.hstack([signatures[:, SIZES:-THICKNESSES], shifted.reshape(-1, THICKNESSES)])


def moments(shape: Shape) -> tuple[np.ndarray, float, np.ndarray]:
    """The surface's centre, its area, and its spread along each principal axis. A cloud has no area."""
    corners = shape.vertices[shape.faces]
    areas = norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2
    middles = ((corners + np.roll(corners, 1, 1)) / 2).reshape(-1, 3)  # these integrate a square exactly
    points, weights = (middles, areas.repeat(3)) if areas.any() else (shape.vertices, None)
    spreads = np.sqrt(np.linalg.eigvalsh(np.cov(points.T, aweights=weights, bias=True)).clip(0))
    return np.average(points, 0, weights), float(areas.sum()), spreads


def _histogram(u: np.ndarray, v: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Of values from 0 to 1, each shared between its neighbouring bins. Square roots make distances Hellinger's."""
    near_u, near_v = (
        (1 - np.abs(x.clip(0, 1)[:, None] * (n - 1) - np.arange(n))).clip(0) for x, n in ((u, rows), (v, columns))
    )
    return np.sqrt((near_u.T @ near_v).ravel() / len(u))
