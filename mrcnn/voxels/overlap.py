"""Exact triangle-box overlap, written once: `cuda.py` compiles these same functions for the GPU.

A triangle overlaps a cell when their bounding boxes overlap, its plane cuts the cell, and they
overlap in all three axis projections (Schwarz and Seidel, 2010). Each condition is linear in the
cell's index, so it is solved for a range of cells instead of being tried on each.

The output is a bit grid: rows along x, padded to whole 64-bit words, ordered by y and then z.
"""

import math

import numpy as np

from mrcnn.bits import WORD, set_bits, set_span
from mrcnn.compiled import helper, kernel

Edge = tuple[int, int, int]
Edges = tuple[Edge, Edge, Edge]
Corners = tuple[int, int, int]


@helper
def coordinates(points: np.ndarray, faces: np.ndarray, face: int, axis: int) -> Corners:
    a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
    return np.int64(points[a, axis]), np.int64(points[b, axis]), np.int64(points[c, axis])  # type: ignore[return-value]


@helper
def corner_keys(keys: np.ndarray, faces: np.ndarray, face: int) -> Corners:
    return keys[np.uint32(faces[face, 0])], keys[np.uint32(faces[face, 1])], keys[np.uint32(faces[face, 2])]


@helper
def cell_range(p: Corners, shift: int) -> tuple[int, int]:
    return min(p[0], p[1], p[2]) >> shift, max(p[0], p[1], p[2]) >> shift


@helper
def doubled_area(p: Corners, q: Corners) -> int:
    return (p[1] - p[0]) * (q[2] - q[0]) - (p[2] - p[0]) * (q[1] - q[0])


@helper
def edge(p0: int, q0: int, p1: int, q1: int, sign: int, shift: int) -> Edge:
    """(a, b, c) such that cell (i, j) reaches the edge's inner side when a*i + b*j + c >= 0."""
    a, b = sign * (q0 - q1), sign * (p1 - p0)
    return a, b, ((-a * p0 - b * q0) >> shift) + max(a, 0) + max(b, 0)


@helper
def projected_edges(p: Corners, q: Corners, shift: int) -> Edges:
    sign = 1 if doubled_area(p, q) >= 0 else -1
    return (
        edge(p[0], q[0], p[1], q[1], sign, shift),
        edge(p[1], q[1], p[2], q[2], sign, shift),
        edge(p[2], q[2], p[0], q[0], sign, shift),
    )


@helper
def narrow(edges: Edges, i: int, low: int, high: int) -> tuple[int, int]:
    """The cells j in [low, high] of row i that the projected triangle touches."""
    for a, b, c in edges:
        if b != 0:
            bound = int(math.floor((a * i + c) / abs(b)))  # exact: both sides are far below 2**53
            if b > 0:
                low = max(low, -bound)
            else:
                high = min(high, bound)
    return low, high


@helper
def touches(edges: Edges, i: int, j: int) -> bool:
    e, f, g = edges
    return (e[0] * i + e[1] * j + e[2]) | (f[0] * i + f[1] * j + f[2]) | (g[0] * i + g[1] * j + g[2]) >= 0


@helper
def rasterize(
    points: np.ndarray,
    faces: np.ndarray,
    face: int,
    shift: int,
    z_first: int,
    z_last: int,
    bits: np.ndarray,
    base: int,
    y_stride: int,
    z_stride: int,
    lane: int,
    lanes: int,
) -> None:
    """Set the cells of one triangle within a range of z, cell (0, 0, 0) being bit `base`. Strides are in bits.

    `lanes` callers share a triangle by taking every lanes-th row.
    """
    z = coordinates(points, faces, face, 2)
    z0, z1 = cell_range(z, shift)
    if z1 < z_first or z0 > z_last:
        return
    x, y = coordinates(points, faces, face, 0), coordinates(points, faces, face, 1)
    (x0, x1), (y0, y1) = cell_range(x, shift), cell_range(y, shift)
    if int(x0 != x1) + int(y0 != y1) + int(z0 != z1) < 2:  # within one line of cells, it touches them all
        for k in range(max(z0, z_first), min(z1, z_last) + 1):
            for j in range(y0, y1 + 1):
                row = base + j * y_stride + k * z_stride
                set_span(bits, row + x0, row + x1)
        return

    # Walk rows u and columns v, with w the axis that the triangle faces most.
    nx, ny, nz = abs(doubled_area(y, z)), abs(doubled_area(z, x)), abs(doubled_area(x, y))
    if z0 == z1 or (x0 != x1 and y0 != y1 and nz >= nx and nz >= ny):
        u, v, w, u_stride, v_stride, w_stride = y, x, z, y_stride, 1, z_stride
        u_first, u_last, w_first, w_last = y0, y1, z_first, z_last
    else:
        u_first, u_last, w_first, w_last = max(z0, z_first), min(z1, z_last), 0, max(x1, y1)
        if y0 == y1 or (x0 != x1 and ny >= nx):
            u, v, w, u_stride, v_stride, w_stride = z, x, y, z_stride, 1, y_stride
        else:
            u, v, w, u_stride, v_stride, w_stride = z, y, x, z_stride, y_stride, 1
    (v0, v1), (w0, w1) = cell_range(v, shift), cell_range(w, shift)
    uv = projected_edges(u, v, shift)
    if w0 == w1 and v1 == v0 + 1:  # most of a fine mesh's others: trying two cells a row beats solving for them
        for i in range(u_first + lane, u_last + 1, lanes):
            for j in (v0, v1):
                bit = base + i * u_stride + j * v_stride + w0 * w_stride
                set_bits(bits, bit >> 6, np.int64(touches(uv, i, j)) << (bit & 63))
        return
    uw, vw = projected_edges(u, w, shift), projected_edges(v, w, shift)

    sign = 1 if doubled_area(u, v) >= 0 else -1
    nu, nv, nw = sign * doubled_area(v, w), sign * doubled_area(w, u), sign * doubled_area(u, v)
    offset = nu * u[0] + nv * v[0] + nw * w[0]
    # The plane cuts a cell when `below <= normal . index <= above`.
    below = -((-offset) >> shift) - max(nu, 0) - max(nv, 0) - nw
    above = (offset >> shift) - min(nu, 0) - min(nv, 0)
    per_layer = 1.0 / nw if nw else 0.0

    for i in range(u_first + lane, u_last + 1, lanes):
        w_low, w_high = narrow(uw, i, w0, w1) if w0 != w1 else (w0, w1)
        if w_high < w_first or w_low > w_last:
            continue
        v_low, v_high = narrow(uv, i, v0, v1)
        row = base + i * u_stride
        if w_low == w_high:  # this strip of the triangle lies in one layer
            row += w_low * w_stride
            if v_stride == 1:
                set_span(bits, row + v_low, row + v_high)
            else:
                for j in range(v_low, v_high + 1):
                    set_bits(bits, (row + j * v_stride) >> 6, 1 << (row & 63))
            continue
        w_low, w_high = max(w_low, w_first), min(w_high, w_last)
        for j in range(v_low, v_high + 1):
            height = nu * i + nv * j
            k = max(w_low, int((below - height) * per_layer))  # never past the first cell cut
            while k <= w_high and height + nw * k <= above:
                if height + nw * k >= below and touches(vw, j, k):
                    bit = row + j * v_stride + k * w_stride
                    set_bits(bits, bit >> 6, 1 << (bit & 63))
                k += 1


@kernel
def rasterize_slab(
    points: np.ndarray, faces: np.ndarray, shift: int, x: int, y: int, z: int, bits: np.ndarray, rows: int, words: int
) -> None:
    """Set the cells of every triangle in the layers that `bits` holds, which begin at cell (x, y, z)."""
    y_stride, z_stride, z_last = WORD * words, WORD * words * rows, z + len(bits) // (rows * words) - 1
    base = -x - y * y_stride - z * z_stride
    for face in range(len(faces)):
        rasterize(points, faces, face, shift, z, z_last, bits, base, y_stride, z_stride, np.int64(0), np.int64(1))
