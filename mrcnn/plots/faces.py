"""Pictures of a part with a colour for each kind of feature. Triangles come as (T, 3, 3) corners."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import Patch

from mrcnn.compiled import kernel
from mrcnn.plots.render import FRONT, show
from mrcnn.plots.style import GREY, Picture, as_text, styled

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_STRONG_FIRST = [*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19]  # of tab20, without its greys


def _colours_of(kinds: list[str], background: str, unknown: str) -> dict[str, str]:
    named = [kind for kind in sorted(set(kinds)) if kind not in (background, unknown)]
    colours = {kind: to_hex(colormaps["tab20"](_STRONG_FIRST[i % len(_STRONG_FIRST)])) for i, kind in enumerate(named)}
    return colours | {kind: colour for kind, colour in ((unknown, "#404040"), (background, GREY)) if kind in kinds}


def render_faces(
    corners: np.ndarray, face_of: np.ndarray, colours: np.ndarray, view: np.ndarray, pixels: int = 640
) -> np.ndarray:
    """An RGB image from the direction `view`, with a line around each face. `colours` has a row a face."""
    towards = view / np.linalg.norm(view)
    right = np.cross([0, 0, 1], towards) / np.hypot(*towards[:2])
    seen = corners @ np.column_stack([right, np.cross(right, towards), towards])  # rightwards, downwards, nearer
    low, high = seen.min((0, 1)), seen.max((0, 1))
    seen = (seen - (low + high) / 2) * 0.96 * pixels / (high - low)[:2].max() + pixels / 2
    nearest = np.full((pixels, pixels), -1)
    _rasterize(seen, nearest, np.full((pixels, pixels), -np.inf))

    normals = np.cross(seen[:, 1] - seen[:, 0], seen[:, 2] - seen[:, 0])
    light = 0.6 + 0.5 * np.abs(normals @ [-0.3, -0.55, 0.78]) / np.linalg.norm(normals, axis=1).clip(1e-30)
    image = np.vstack([colours[face_of] * light[:, None], [1, 1, 1]])[nearest]
    faces = np.append(face_of, -1)[nearest]
    image[(faces != np.roll(faces, 1, 0)) | (faces != np.roll(faces, 1, 1))] *= 0.35
    return image.clip(0, 1)


@styled
def plot_faces(
    corners: np.ndarray, face_of: np.ndarray, kinds: list[str], title: str, background: str, unknown: str
) -> Picture:
    """`kinds` has a name for each face. Two of them are drawn in greys."""
    colours = _colours_of(kinds, background, unknown)
    figure, of_face = Picture(10, 4.1, title), np.array([to_rgb(colours[kind]) for kind in kinds])
    for axes, sign, name in zip(figure.subplots(1, 2), (1, -1), ("from above", "from below and behind"), strict=True):
        show(axes, render_faces(corners, face_of, of_face, sign * np.array(FRONT)), name)
    patches = [Patch(color=colour) for colour in colours.values()]
    figure.legend(patches, list(colours), loc="outside right center")
    return figure


def view_faces(
    corners: np.ndarray, face_of: np.ndarray, kinds: list[str], title: str, background: str, unknown: str
) -> "Figure":
    from plotly.graph_objects import Figure, Mesh3d

    figure, kind_of = Figure(), np.array(kinds)[face_of]
    for kind, colour in _colours_of(kinds, background, unknown).items():
        points, triangles = np.unique(corners[kind_of == kind].reshape(-1, 3), axis=0, return_inverse=True)
        (x, y, z), (i, j, k) = points.T.astype(np.float32), triangles.reshape(-1, 3).T.astype(np.int32)
        looks = {"color": colour, "flatshading": True, "lighting": {"facenormalsepsilon": 0}, "hoverinfo": "name"}
        figure.add_trace(Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, name=as_text(kind), showlegend=True, **looks))
    scene = {"aspectmode": "data", "camera": {"eye": {"x": 1.2, "y": -1.9, "z": 1.3}}}
    return figure.update_layout(title=as_text(title), scene=scene, template="none", height=520)


@kernel
def _rasterize(seen: np.ndarray, nearest: np.ndarray, depths: np.ndarray) -> None:
    for triangle in range(len(seen)):
        a, b, c = seen[triangle, 0], seen[triangle, 1], seen[triangle, 2]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        for y in range(int(min(a[1], b[1], c[1])), int(max(a[1], b[1], c[1])) + 1):
            for x in range(int(min(a[0], b[0], c[0])), int(max(a[0], b[0], c[0])) + 1):
                u = ((x - a[0]) * (c[1] - a[1]) - (y - a[1]) * (c[0] - a[0])) / area
                v = ((b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0])) / area
                depth = a[2] + u * (b[2] - a[2]) + v * (c[2] - a[2])
                if u >= -1e-9 and v >= -1e-9 and u + v <= 1 + 1e-9 and depth > depths[y, x]:
                    nearest[y, x], depths[y, x] = triangle, depth
