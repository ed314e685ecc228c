"""A 3³ convolution in an eighth of the multiplications, for CPUs (Winograd's F(4, 3); Lavin and Gray, 2016).

To convolve is to multiply polynomials, which their values at a few points decide. Along an axis, four outputs of a
filter of three need six points. So a tile of 4³ outputs takes 6³ products, where the plain sum takes 12³.
Grids here are (B, c, c, c, C), and their values at the points are (6³, tiles, C).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mrcnn.compiled import helper, kernel

TILE, POINTS = 4, 6
ROOTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity; these round less than the usual whole numbers
LANES = 16  # channels that are transformed side by side
GROUP = np.dtype([("lanes", np.float32, LANES)])  # copied as a whole, where numba would copy number by number
PADDING = np.zeros(1, GROUP)
HALF = POINTS**3 * LANES  # of the scratch array, which holds a tile before and after a pass
TILES_AT_ONCE = 63  # their values stay in the processor's cache, where a power of two would make them collide
MOST_THREADS = 4  # the transforms use only one, so with many torch's own convolution wins


def _values_of(terms: int) -> np.ndarray:
    """(6, terms): from a polynomial's coefficients to its values. At infinity that is its last coefficient."""
    return np.vstack([np.vander(ROOTS, terms, increasing=True), np.eye(terms)[-1]])


def _constant_and_transpose(matrix: np.ndarray) -> list[Any]:
    """As tuples, whose sizes and entries numba knows when it compiles."""
    return [tuple(map(tuple, each.round(12).astype(np.float32))) for each in (matrix, matrix.T)]


FILTERS = _values_of(3).astype(np.float32)
TO_INPUTS, FROM_INPUTS = _constant_and_transpose(np.linalg.inv(_values_of(POINTS)).T)
TO_OUTPUTS, FROM_OUTPUTS = _constant_and_transpose(_values_of(TILE))


class Winograd(TorchFunctionMode):
    """Within this context, the convolutions that gain from it are done by `convolve`."""

    def __torch_function__(self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.conv3d and len(args) == 7 and _gains(*args):
            return convolve(*args[:2])
        return function(*args, **(kwargs or {}))


def _gains(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> bool:
    is_plain = bias is None and weight.shape[2:] == (3, 3, 3) and settings == ((1, 1, 1),) * 3 + (1,)
    side, (after, before) = x.shape[-1], weight.shape[:2]
    fits = x.shape[2:] == (side,) * 3 and side % TILE == before % LANES == after % LANES == 0
    is_float32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_plain and fits and is_float32 and torch.get_num_threads() <= MOST_THREADS


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`F.conv3d(x, weight, padding=1)` for cubes of whole tiles, with channels in multiples of `LANES`."""
    to_points = torch.from_numpy(np.kron(np.kron(FILTERS, FILTERS), FILTERS))
    filters = (to_points @ weight.permute(2, 3, 4, 1, 0).reshape(3**3, -1)).view(POINTS**3, -1, len(weight))
    return _Product.apply(x.permute(0, 2, 3, 4, 1).contiguous(), filters).permute(0, 4, 1, 2, 3)


class _Product(torch.autograd.Function):
    """Of a grid with filters (6³, C, K). Each step is linear, so going back takes its transpose."""

    @staticmethod
    def forward(context: Any, x: Tensor, filters: Tensor) -> Tensor:
        context.save_for_backward(x, filters)
        y = x.new_empty(*x.shape[:-1], filters.shape[-1])
        for first, inputs, products in _in_turn(x, y):
            _move(_gather, x, True, first, inputs)
            _move(_scatter, y, False, first, torch.bmm(inputs, filters, out=products))
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, at_y: Tensor) -> tuple[Tensor, Tensor]:
        x, filters = context.saved_tensors
        at_y, at_x, at_filters = at_y.contiguous(), torch.zeros_like(x), torch.zeros_like(filters)
        for first, inputs, at_products in _in_turn(x, at_y):
            _move(_gather, x, True, first, inputs)
            _move(_gather, at_y, False, first, at_products)
            at_filters.baddbmm_(inputs.mT, at_products)
            _move(_scatter, at_x, True, first, torch.bmm(at_products, filters.mT, out=inputs))
        return at_x, at_filters


def _in_turn(x: Tensor, y: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For a few tiles at a time: the number of the first, and room for their values in x and in y."""
    tiles = x[..., 0].numel() // TILE**3
    in_x, in_y = x.new_empty(0), y.new_empty(0)
    for first in range(0, tiles, TILES_AT_ONCE):
        count = min(TILES_AT_ONCE, tiles - first)
        yield first, in_x.resize_(POINTS**3, count, x.shape[-1]), in_y.resize_(POINTS**3, count, y.shape[-1])


def _move(transform: Any, grid: Tensor, is_input: bool, first: int, values: Tensor) -> None:
    """Between a grid and values, by `_gather` or `_scatter`. An input's tile has a margin of one cell."""
    scratch = np.empty(2 * HALF, np.float32)
    in_groups = [each.view(GROUP) for each in (grid.detach().numpy(), values.numpy(), scratch)]
    transform(*in_groups, scratch, is_input, first)


@kernel
def _gather(
    grid: np.ndarray, values: np.ndarray, cells: np.ndarray, scratch: np.ndarray, is_input: bool, first: int
) -> None:
    """Fill in the values of the tiles from `first` on. `cells` is `scratch`, seen in groups."""
    for tile, group in np.ndindex(values.shape[1:]):
        if is_input:
            _copy_tile(grid, first + tile, group, POINTS, cells, False)
            _along_each_axis(TO_INPUTS, scratch)
        else:
            _copy_tile(grid, first + tile, group, TILE, cells, False)
            _along_each_axis(TO_OUTPUTS, scratch)
        for point in range(POINTS**3):
            values[point, tile, group] = cells[POINTS**3 + point]


@kernel
def _scatter(
    grid: np.ndarray, values: np.ndarray, cells: np.ndarray, scratch: np.ndarray, is_input: bool, first: int
) -> None:
    """The transpose of `_gather`. The inputs' tiles overlap, so those are added to the grid."""
    for tile, group in np.ndindex(values.shape[1:]):
        for point in range(POINTS**3):
            cells[point] = values[point, tile, group]
        if is_input:
            _along_each_axis(FROM_INPUTS, scratch)
            _copy_tile(grid, first + tile, group, POINTS, cells, False)
            for i in range(HALF):
                scratch[HALF + i] += scratch[i]
        else:
            _along_each_axis(FROM_OUTPUTS, scratch)
        _copy_tile(grid, first + tile, group, POINTS if is_input else TILE, cells[POINTS**3 :], True)


@helper
def _copy_tile(grid: np.ndarray, tile: int, group: int, size: int, cells: np.ndarray, to_grid: bool) -> None:
    """Between `cells` and the size³ cells around a tile's centre, which are zero outside the grid."""
    side, tiles, margin = grid.shape[1], grid.shape[1] // TILE, (size - TILE) // 2
    shape, k, j, i = tile // tiles**3, tile // tiles**2 % tiles, tile // tiles % tiles, tile % tiles
    place = 0
    for z in range(k * TILE - margin, (k + 1) * TILE + margin):
        for y in range(j * TILE - margin, (j + 1) * TILE + margin):
            for x in range(i * TILE - margin, (i + 1) * TILE + margin):
                if not (0 <= z < side and 0 <= y < side and 0 <= x < side):
                    cells[place] = PADDING[0]
                elif to_grid:
                    grid[shape, z, y, x, group] = cells[place]
                else:
                    cells[place] = grid[shape, z, y, x, group]
                place += 1


@helper
def _along_each_axis(matrix: Any, scratch: np.ndarray) -> None:
    """From n³ cells in the first half of `scratch` to m³ in the second, for a matrix (m, n)."""
    m, n = len(matrix), len(matrix[0])
    _along(matrix, scratch, 0, HALF, 1, n * n * LANES)
    _along(matrix, scratch, HALF, 0, m, n * LANES)
    _along(matrix, scratch, 0, HALF, m * m, LANES)


@helper
def _along(matrix: Any, scratch: np.ndarray, source: int, target: int, outer: int, inner: int) -> None:
    """(outer, n, inner) -> (outer, m, inner). All sizes and entries are constants, so this compiles to a few sums."""
    m, n = len(matrix), len(matrix[0])
    for before in range(outer):
        for after in range(inner):
            for i in range(m):
                total = np.float32(-0.0)
                for j in range(n):
                    if matrix[i][j] != 0:
                        total += matrix[i][j] * scratch[source + (before * n + j) * inner + after]
                scratch[target + (before * m + i) * inner + after] = total
