"""Ray casting straight through the two-level structure, so that a picture costs pixels, not cells."""

from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from mrcnn.bits import unpack
from mrcnn.compiled import kernel
from mrcnn.plots.style import GREY

FRONT = (0.62, -1.0, 0.66)  # the direction to the camera
_FACE_LIGHT = np.array([0.76, 0.92, 1.08])


class Levels(Protocol):
    """The arrays of a two-level grid, as `mrcnn.Voxels` has them."""

    @property
    def coarse(self) -> int: ...
    @property
    def fine(self) -> int: ...
    @property
    def coarse_grid(self) -> np.ndarray: ...
    @property
    def boundary(self) -> np.ndarray: ...
    @property
    def prefix_sum(self) -> np.ndarray: ...
    @property
    def fine_bits(self) -> np.ndarray: ...


def two_tone(mask: np.ndarray, marked: str, rest: str = GREY) -> np.ndarray:
    """(n,) bool -> (n, 3) colours."""
    return np.array([to_rgb(rest), to_rgb(marked)], np.float32)[mask.view(np.uint8)]


def fine_layer(voxels: Levels, y: int) -> np.ndarray:
    """The fine cells at this y, indexed [z, x]."""
    c, f = voxels.coarse, voxels.fine
    occupied, boundary, rows = (
        flat.reshape(c, c, c)[:, y // f] for flat in (voxels.coarse_grid, voxels.boundary, voxels.prefix_sum)
    )
    blocks = occupied[:, :, None, None].repeat(f, 2).repeat(f, 3)
    if f > 1:
        blocks[boundary] = unpack(voxels.fine_bits[rows[boundary]], f**3).reshape(-1, f, f, f)[:, :, y % f]
    return blocks.transpose(0, 2, 1, 3).reshape(c * f, c * f)


def render(
    voxels: Levels,
    colours: str | np.ndarray,
    level: str = "fine",
    *,
    cut: tuple[int, int] | None = None,
    view: tuple[float, float, float] = FRONT,
    pixels: int = 440,
) -> np.ndarray:
    """An RGB image of the "fine" or "coarse" cells.

    `colours` is one colour, or (coarse**3, 3) with one a coarse cell. `cut` removes the quarter
    that faces the camera, up to the cell at this x and y.
    """
    fine = voxels.fine if level == "fine" else 1
    size = voxels.coarse * fine
    towards = np.array(view) / np.linalg.norm(view)
    right = np.cross([0, 0, 1], towards) / np.hypot(*towards[:2])
    up = np.cross(towards, right)
    steps = np.linspace(-0.8, 0.8, pixels) * size
    eyes = size / 2 + towards * size - steps[:, None, None] * up + steps[None, :, None] * right

    rows = np.where(voxels.boundary & (fine > 1), voxels.prefix_sum, -1)
    (cell, axis), depth = np.full((2, pixels * pixels), -1), np.full(pixels * pixels, -1.0)
    grid = voxels.coarse_grid, rows, voxels.fine_bits, voxels.coarse, fine
    corner = np.sign(towards[:2]) * np.inf if cut is None else np.add(cut, 0.0)
    _cast(eyes.reshape(-1, 3), -towards, *grid, corner, cell, axis, depth)

    hit = cell >= 0
    light = _FACE_LIGHT[axis[hit]] * (1 - 0.3 * (depth[hit] / size - 0.5).clip(0, 1))
    points = eyes.reshape(-1, 3)[hit] - depth[hit, None] * towards
    edge = np.where(rows[cell[hit]] >= 0, 1, fine)[:, None]  # of the cell that was hit
    pixel = 1.6 * size / pixels
    near_edge = np.abs((points / edge + 0.5) % 1 - 0.5) * edge < 0.5 * pixel
    light[(near_edge.sum(1) > 1) & (edge[:, 0] > 5 * pixel)] *= 0.72
    image = np.ones((pixels * pixels, 3))
    image[hit] = (np.array(to_rgb(colours)) if isinstance(colours, str) else colours[cell[hit]]) * light[:, None]
    for neighbour in (1, pixels):  # outline where the depth jumps
        image[np.abs(depth - np.roll(depth, neighbour)) > max(6 * pixel, 2)] *= 0.55
    return image.clip(0, 1).reshape(pixels, pixels, 3)


def show(axes: Axes, image: np.ndarray, title: str = "") -> None:
    axes.imshow(image)
    axes.set_axis_off()
    axes.set_title(title)


@kernel
def _cast(
    eyes: np.ndarray,
    ray: np.ndarray,
    occupied: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray,
    coarse: int,
    fine: int,
    cut: np.ndarray,
    cells: np.ndarray,
    axes: np.ndarray,
    depths: np.ndarray,
) -> None:
    """For each ray: the coarse cell that it hits, the axis of the face, and how far it went."""
    size = coarse * fine
    for pixel in range(len(eyes)):
        ex, ey, ez = eyes[pixel, 0], eyes[pixel, 1], eyes[pixel, 2]
        depth, axis = -np.inf, 0
        for a in range(3):
            entry = ((0 if ray[a] > 0 else size) - eyes[pixel, a]) / ray[a]
            if entry > depth:
                depth, axis = entry, a
        while True:
            ahead = depth + 1e-6
            fx, fy, fz = ex + ahead * ray[0], ey + ahead * ray[1], ez + ahead * ray[2]
            if min(fx, fy, fz) < 0 or max(fx, fy, fz) >= size:
                break
            x, y, z = int(fx), int(fy), int(fz)
            cell, stride = (z // fine * coarse + y // fine) * coarse + x // fine, fine
            if occupied[cell]:
                bit, stride = (z % fine * fine + y % fine) * fine + x % fine, 1
                is_cut_away = (x - cut[0]) * ray[0] < 0 and (y - cut[1]) * ray[1] < 0
                if not is_cut_away and (rows[cell] < 0 or blocks[rows[cell], bit >> 6] >> (bit & 63) & 1):
                    cells[pixel], axes[pixel], depths[pixel] = cell, axis, depth
                    break
            tx = ((x // stride + (ray[0] > 0)) * stride - ex) / ray[0]
            ty = ((y // stride + (ray[1] > 0)) * stride - ey) / ray[1]
            tz = ((z // stride + (ray[2] > 0)) * stride - ez) / ray[2]
            depth = max(ahead, min(tx, ty, tz))
            axis = 0 if tx <= min(ty, tz) else 1 if ty <= tz else 2
