"""A part's walls and gaps in its real units: how far it is from the surface, along the normal, to the next face.

Catalogue parts of one family repeat such dimensions exactly, as a pin's thickness or a pitch, whatever their outline.
"""

import numpy as np

from mrcnn.compiled import kernel

BINS, STEP = 128, 0.03  # of the logarithm of a length. The bins wrap around, so that any unit fits.
LEAST = 2e-4  # of the part's radius; a nearer face is the ray's own


def spectra(corners: np.ndarray, points: np.ndarray, normals: np.ndarray, radius: float) -> np.ndarray:
    """(2, BINS): of gaps, and of walls. The (T, 3, 3) corners and (n, 3) points are in units of `radius`."""
    lengths = np.full((2, len(points)), np.inf, np.float32)
    _shorten(*(np.ascontiguousarray(each, np.float32) for each in (corners, points.T, normals.T)), *lengths)
    return np.array([_spectrum(radius * each[np.isfinite(each)].astype(float)) for each in lengths])


def _spectrum(lengths: np.ndarray) -> np.ndarray:
    """Each length is shared between two bins. Square roots make distances Hellinger's."""
    share, below = np.modf(np.log(lengths) / STEP % BINS)
    counts = np.bincount(np.append(below, below + 1).astype(int) % BINS, np.append(1 - share, share), BINS)
    return np.sqrt(counts / max(len(lengths), 1))


@kernel
def _shorten(
    corners: np.ndarray, points: np.ndarray, normals: np.ndarray, ahead: np.ndarray, behind: np.ndarray
) -> None:
    """Every ray against every triangle (Möller and Trumbore, 1997), with no branch, so that many go at once."""
    for face in range(len(corners)):
        ax, ay, az = corners[face, 0, 0], corners[face, 0, 1], corners[face, 0, 2]
        bx, by, bz = corners[face, 1, 0] - ax, corners[face, 1, 1] - ay, corners[face, 1, 2] - az
        cx, cy, cz = corners[face, 2, 0] - ax, corners[face, 2, 1] - ay, corners[face, 2, 2] - az
        nx, ny, nz = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        for ray in range(len(ahead)):
            dx, dy, dz = normals[0, ray], normals[1, ray], normals[2, ray]
            x, y, z = ax - points[0, ray], ay - points[1, ray], az - points[2, ray]
            qx, qy, qz = y * dz - z * dy, z * dx - x * dz, x * dy - y * dx
            scale = np.float32(1) / (nx * dx + ny * dy + nz * dz)
            u, v = (cx * qx + cy * qy + cz * qz) * scale, -(bx * qx + by * qy + bz * qz) * scale
            distance = (nx * x + ny * y + nz * z) * scale
            hits = (u >= 0) & (v >= 0) & (u + v <= 1) & (abs(distance) > np.float32(LEAST))
            ahead[ray] = distance if hits & (distance > 0) & (distance < ahead[ray]) else ahead[ray]
            behind[ray] = -distance if hits & (distance < 0) & (-distance < behind[ray]) else behind[ray]
