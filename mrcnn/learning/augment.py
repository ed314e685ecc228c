"""Random views of a batch of embedded grids, made on the device and differentiable."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mrcnn.dataset.store import VoxelDataset
from mrcnn.learning.recipe import Recipe
from mrcnn.voxels.grid import unpack

NOISE_SHAPE = (6, 3)  # uniform numbers that one view takes
ORIENTATION_SAMPLE = 1000
TILTED_ABOVE, AGREEING_ABOVE = 0.4, 0.15


def augment(x: Tensor, grid: Tensor, noise: Tensor, recipe: Recipe) -> Tensor:
    """Transform x (B, C, c, c, c) as `noise` (B, 6, 3) decides. `grid` is its occupancy."""
    flips, shifts, scales, turns, angles, erasure = noise.unbind(1)
    side = x.shape[-1]
    centres = torch.arange(side, device=x.device) - (side - 1) / 2
    signs = torch.ones_like(flips)  # (B, 3), for z, y, x
    if recipe.rotate == "any":
        x, grid = _rotate(x, grid, angles, centres)
    if recipe.rotate == "quarter":
        signs[:, :2] = torch.where(flips[:, :2] < 0.5, -1.0, 1.0)
        swaps = (turns[:, 0] < 1 / 3, turns[:, 0] > 2 / 3, turns[:, 1] < 0.5)
        for swap, axes in zip(swaps, ((2, 3), (2, 4), (3, 4)), strict=True):
            x, grid = (torch.where(swap.view(-1, 1, 1, 1, 1), t.transpose(*axes), t) for t in (x, grid))
        odd = torch.where(swaps[0] ^ swaps[1] ^ swaps[2], -1.0, 1.0)
        signs[:, 2] = signs[:, 0] * signs[:, 1] * odd  # a rotation, not a reflection
    if recipe.mirror:
        signs[:, 2] *= torch.where(flips[:, 2] < 0.5, -1.0, 1.0)

    zoom = 1 + recipe.scale * (2 * scales - 1)
    reach = int(recipe.shift * side)
    offset = (shifts * (2 * reach + 1)).floor() - reach
    if not recipe.crop:
        planes, columns = grid[:, 0].amax(3), grid[:, 0].flatten(1, 2).amax(1)
        profiles = torch.stack([planes.amax(2), planes.amax(1), columns], 1)  # (B, 3, c)
        extent = (profiles * (centres.abs() + 0.5)).amax(2)
        zoom = zoom.minimum(side / 2 / extent)
        room = (side / 2 - extent * zoom + 1e-3).floor()
        offset = offset.clamp(-room, room)

    # Mirror, shift and scale act on each axis alone, as one (c, c) interpolation matrix a shape.
    sources = (centres - offset[..., None]) / (zoom * signs)[..., None]
    matrices = (1 - (sources[..., None] - centres).abs()).relu().to(x.dtype)  # (B, 3, c, c)
    x = x.permute(0, 2, 3, 4, 1)
    for axis in range(3):  # each product moves the leading axis to the end
        x = x.reshape(len(x), side, -1).mT @ matrices[:, axis].mT
    x = x.view(len(x), -1, side, side, side)

    if recipe.erase:
        near = (centres - (erasure[..., None] - 0.5) * side).abs() < recipe.erase * side / 2
        z_near, y_near, x_near = (near & (turns[:, 2, None, None] < 0.5)).unbind(1)
        box = z_near[:, :, None, None] & y_near[:, None, :, None] & x_near[:, None, None, :]
        x = x.masked_fill(box[:, None], 0)
    return x


def _rotate(x: Tensor, grid: Tensor, uniform: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """A uniformly random rotation, refitted to the grid as voxelizing the turned part would be."""
    with torch.autocast(x.device.type, enabled=False):
        radii = torch.stack([1 - uniform[:, 0], uniform[:, 0]], 1).sqrt()
        angles = 2 * torch.pi * uniform[:, 1:]
        quaternion = torch.cat([radii * angles.sin(), radii * angles.cos()], 1)
        w, v = quaternion[:, :1, None], quaternion[:, 1:]
        identity = torch.eye(3, device=x.device)
        skew = torch.linalg.cross(v[:, None], identity[None])
        rotation = identity + 2 * w * skew + 2 * skew @ skew  # (B, 3, 3)

        side = len(centres)
        cells = torch.cartesian_prod(centres, centres, centres).flip(1) * 2 / side  # (c³, 3) as x, y, z
        turned, empty = rotation @ cells.T, grid.flatten(2) == 0
        low, high = turned.masked_fill(empty, 9).amin(2), turned.masked_fill(empty, -9).amax(2)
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
