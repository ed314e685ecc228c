"""Random views of a batch of embedded grids, made on the device and differentiable."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mrcnn.bits import unpack
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.recipe import Recipe

ORIENTATION_SAMPLE = 1000
TILTED_ABOVE, AGREEING_ABOVE = 0.4, 0.15


class Draws(NamedTuple):
    """The uniform random numbers that decide one view of each of B shapes. Axes come as z, y, x."""

    flips: Tensor  # (B, 2): whether a quarter turn reverses z, and y
    mirror: Tensor  # (B,)
    shifts: Tensor  # (B, 3)
    scales: Tensor  # (B, 3)
    swaps: Tensor  # (B, 2): how a quarter turn orders the axes
    erases: Tensor  # (B,)
    rotation: Tensor  # (B, 3)
    erased_centre: Tensor  # (B, 3)

    @classmethod
    def split(cls, numbers: Tensor) -> "Draws":
        """From (B, DRAWS_A_VIEW) numbers."""
        return cls(*(columns.squeeze(1) for columns in numbers.split(_DRAW_SIZES, 1)))

    @classmethod
    def random(cls, shapes: int, device: torch.device) -> "Draws":
        return cls.split(torch.rand(shapes, DRAWS_A_VIEW, device=device))


_DRAW_SIZES = [2, 1, 3, 3, 2, 1, 3, 3]
DRAWS_A_VIEW = sum(_DRAW_SIZES)


def augment(x: Tensor, grid: Tensor, draws: Draws, recipe: Recipe) -> Tensor:
    """A view of x (B, C, c, c, c), whose occupancy is `grid` (B, 1, c, c, c)."""
    side = x.shape[-1]
    signs = torch.ones_like(draws.scales)
    if recipe.rotate == "any":
        x, grid = rotate_freely(x, grid, draws.rotation)
    if recipe.rotate == "quarter":
        x, grid, signs = turn_by_quarters(x, grid, draws.swaps, draws.flips)
    if recipe.mirror:
        signs[:, 2] *= _coin(draws.mirror)
    zoom = random_zoom(draws.scales, float(recipe.scale))
    offset = random_offset(draws.shifts, int(recipe.shift * side))
    if not recipe.crop:
        zoom, offset = keep_on_grid(grid, zoom, offset)
    x = resample(x, zoom * signs, offset)
    return erase(x, draws.erases < 0.5, draws.erased_centre, recipe.erase) if recipe.erase else x


def _coin(uniform: Tensor) -> Tensor:
    return torch.where(uniform < 0.5, -1.0, 1.0)


def _centres(grid: Tensor) -> Tensor:
    """(c,): where the cells lie along an axis, from the grid's centre."""
    return torch.arange(grid.shape[-1], device=grid.device) - (grid.shape[-1] - 1) / 2


def random_zoom(uniform: Tensor, most: float) -> Tensor:
    return 1 + most * (2 * uniform - 1)


def random_offset(uniform: Tensor, most: int) -> Tensor:
    """Whole cells, from -most to most."""
    return (uniform * (2 * most + 1)).floor() - most


def keep_on_grid(grid: Tensor, zoom: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """Limit the zoom and the offset (B, 3), so that no occupied cell leaves the grid."""
    planes, columns = grid[:, 0].amax(3), grid[:, 0].flatten(1, 2).amax(1)
    profiles = torch.stack([planes.amax(2), planes.amax(1), columns], 1)  # (B, 3, c)
    extent = (profiles * (_centres(grid).abs() + 0.5)).amax(2)
    half_side = grid.shape[-1] / 2
    zoom = zoom.minimum(half_side / extent)
    room = (half_side - extent * zoom + 1e-3).floor()
    return zoom, offset.clamp(-room, room)


def resample(x: Tensor, zoom: Tensor, offset: Tensor) -> Tensor:
    """Zoom and shift each axis, by one (c, c) interpolation matrix a shape. A negative zoom mirrors."""
    side, centres = x.shape[-1], _centres(x)
    sources = (centres - offset[..., None]) / zoom[..., None]
    matrices = (1 - (sources[..., None] - centres).abs()).relu().to(x.dtype)  # (B, 3, c, c)
    x = x.permute(0, 2, 3, 4, 1)
    for axis in range(3):  # each product moves the leading axis to the end
        x = x.reshape(len(x), side, -1).mT @ matrices[:, axis].mT
    return x.view(len(x), -1, side, side, side)


def erase(x: Tensor, chosen: Tensor, centre: Tensor, share: float) -> Tensor:
    """Blank a cube in the `chosen` shapes. Its `centre` (B, 3) and its side are shares of the grid's side."""
    side = x.shape[-1]
    near = (_centres(x) - (centre[..., None] - 0.5) * side).abs() < share * side / 2  # (B, 3, c)
    z_near, y_near, x_near = (near & chosen[:, None, None]).unbind(1)
    cube = z_near[:, :, None, None] & y_near[:, None, :, None] & x_near[:, None, None, :]
    return x.masked_fill(cube[:, None], 0)


def turn_by_quarters(x: Tensor, grid: Tensor, order: Tensor, flips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One of the cube's 24 rotations: the grids with their axes swapped, and the sign that each axis needs."""
    swaps = {(2, 3): order[:, 0] < 1 / 3, (2, 4): order[:, 0] > 2 / 3, (3, 4): order[:, 1] < 0.5}
    z_sign, y_sign = _coin(flips).unbind(1)
    x_sign = z_sign * y_sign  # each reversal and each swap is a reflection, and x makes their number even
    for axes, swap in swaps.items():
        x, grid = (torch.where(swap.view(-1, 1, 1, 1, 1), each.transpose(*axes), each) for each in (x, grid))
        x_sign = torch.where(swap, -x_sign, x_sign)
    return x, grid, torch.stack([z_sign, y_sign, x_sign], 1)


def uniform_rotations(uniform: Tensor) -> Tensor:
    """(B, 3) uniform numbers -> (B, 3, 3) rotations, through a uniform unit quaternion (Shoemake, 1992)."""
    radii = torch.stack([1 - uniform[:, 0], uniform[:, 0]], 1).sqrt()
    angles = 2 * torch.pi * uniform[:, 1:]
    quaternion = torch.cat([radii * angles.sin(), radii * angles.cos()], 1)
    w, v = quaternion[:, :1, None], quaternion[:, 1:]
    identity = torch.eye(3, device=uniform.device)
    skew = torch.linalg.cross(v[:, None], identity[None])
    return identity + 2 * w * skew + 2 * skew @ skew


def rotate_freely(x: Tensor, grid: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """A uniformly random rotation, refitted to the grid as voxelizing the turned part would be."""
    with torch.autocast(x.device.type, enabled=False):
        rotation, centres = uniform_rotations(uniform), _centres(x)
        side = len(centres)
        cells = torch.cartesian_prod(centres, centres, centres).flip(1) * 2 / side  # (c³, 3) as x, y, z
        turned, empty = rotation @ cells.T, grid.flatten(2) == 0
        low = turned.masked_fill(empty, torch.inf).amin(2)
        high = turned.masked_fill(empty, -torch.inf).amax(2)
        half_side = (high - low).amax(1)[:, None, None] / 2 + 0.5 / side
        sources = (cells * half_side + (low + high)[:, None] / 2) @ rotation
        sources = sources.view(-1, side, side, side, 3)
        rotated = F.grid_sample(x.float(), sources, align_corners=False).to(x.dtype)
    return rotated, (rotated.detach().amax(1, keepdim=True) > 0.5).to(grid.dtype)


def detect_rotation(data: VoxelDataset) -> str:
    """Whether the parts are aligned ("none"), set down on any side ("quarter") or tilted ("any")."""
    chosen = np.unique(np.linspace(0, len(data) - 1, ORIENTATION_SAMPLE).astype(int))
    side, labels = data.coarse, data.labels[chosen]
    cells = np.indices((side,) * 3).reshape(3, -1).astype(np.float32)
    stepped, moments = [], []
    for i in chosen:
        occupied = unpack(data.occupied_bits[i], side**3)
        # A tilted face is a staircase, so it has about as many edges as it has facets.
        solid = np.pad(occupied.reshape(side, side, side), 1)
        facets = [np.diff(solid, axis=axis) for axis in range(3)]
        edges = [np.diff(facet, axis=axis - 1) for axis, facet in enumerate(facets)]
        stepped.append(sum(map(np.count_nonzero, edges)) / sum(map(np.count_nonzero, facets)))
        # The traceless second moment says which way a shape points, and averages out if ways differ.
        moment = np.cov(cells[:, occupied], bias=True)
        moment = (moment - np.eye(3) * np.trace(moment) / 3).ravel()
        moments.append(moment / (np.linalg.norm(moment) + 1e-9))
    classmates = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=bool)
    if not classmates.any() or (np.array(moments) @ np.array(moments).T)[classmates].mean() > AGREEING_ABOVE:
        return "none"
    return "any" if np.median(stepped) > TILTED_ABOVE else "quarter"
