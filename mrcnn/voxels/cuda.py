"""Voxelizing a batch on a GPU. Only the meshes go up, and only the two levels and a few counts come down."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from numba import cuda

from mrcnn.bits import words_for
from mrcnn.errors import InputError
from mrcnn.shapes.read import Shape
from mrcnn.voxels import cuda_kernels as kernels
from mrcnn.voxels.blocks import block_words
from mrcnn.voxels.grid import Voxels
from mrcnn.voxels.holes import is_closed
from mrcnn.voxels.lattice import cube_around, faces_of, shift_for
from mrcnn.voxels.settings import GridSettings

THREADS, MOST_BLOCKS, WORK_A_THREAD = 64, 4096, 8
MOST_PROBES = 4096

# The number of blocks follows the work, so a small mesh cannot fill the GPU.
warnings.filterwarnings("ignore", message=".*Grid size .* GPU under-utilization")


def voxelize_on_gpu(shapes: list[Shape], settings: GridSettings) -> list[Voxels | None]:
    """None stands for a shape that the CPU must judge: a faulty one, or a solid that is open or may have a void."""
    if not shapes:
        return []
    batch = _Batch(shapes, settings.coarse * settings.fine)
    kinds = [settings.kind_of(not len(shape.faces)) for shape in shapes]
    filled, inner_cells, is_plain = batch.fill() if "solid" in kinds else (batch.surface, [0] * len(shapes), None)
    occupied, boundary, blocks = batch.two_levels(filled, settings.coarse, settings.fine)
    grids: list[Voxels | None] = []
    for i, (kind, (*centre, side)) in enumerate(zip(kinds, batch.cubes.tolist(), strict=True)):
        placing, levels = (np.array(centre) - side / 2, side / batch.size), (occupied[i], boundary[i], blocks[i])
        grid = Voxels(
            settings.coarse, settings.fine, kind, *placing, *levels, settings.fill, inner_cells=inner_cells[i]
        )
        grids.append(grid if batch.is_sound[i] and (is_plain is None or is_plain[i]) else None)
    return grids


class _Batch:
    """Meshes on the device, rounded to the lattice and with their surface drawn."""

    def __init__(self, shapes: list[Shape], size: int) -> None:
        self.count, self.size, self.shift = len(shapes), size, shift_for(size)
        faces = [faces_of(shape) for shape in shapes]
        first = np.cumsum([(0, 0), *((len(s.vertices), len(f)) for s, f in zip(shapes, faces, strict=True))], axis=0)
        self.first, self.most_faces = cuda.to_device(first), max(map(len, faces))
        vertices = _upload([shape.vertices for shape in shapes], first[:, 0])
        self.faces = _upload(faces, first[:, 1])

        boxes = cuda.to_device(np.tile([[np.inf], [-np.inf]], (self.count, 1, 3)))
        self._launch(kernels.measure, self.most_faces // 8, vertices, self.faces, self.first, boxes)
        self.cubes, self.is_sound = np.ones((self.count, 4)), np.zeros(self.count, bool)
        for i, box in enumerate(boxes.copy_to_host()):
            with suppress(InputError):
                (self.cubes[i, :3], self.cubes[i, 3]), self.is_sound[i] = cube_around(*box), True
        self.points, cubes = cuda.device_array(vertices.shape, np.int32), cuda.to_device(self.cubes)
        self._launch(kernels.snap, self.most_faces, vertices, self.first, cubes, size, self.shift, self.points)

        self.surface, self.counts = self._zeros(size * size * words_for(size)), self._zeros(len(kernels.COLUMNS))
        queue = cuda.device_array(len(self.faces), np.int32)
        drawing = self.points, self.faces, self.first, size, self.shift, self.surface, queue, self.counts
        self._launch(kernels.draw_small, self.most_faces, *drawing)
        self._launch(kernels.draw_queued, self.most_faces * kernels.WARP, *drawing)

    def fill(self) -> tuple[Any, list[int], list[bool]]:
        """All that is not outside; each mesh's cells inside the surface; and whether that is surely its solid."""
        words, is_spreading = self.surface.shape[1], True
        outside = self._zeros(words)
        while is_spreading:
            changes = self._zeros(len(kernels.COLUMNS))
            for along_z in (False, True):
                columns = WORK_A_THREAD * words // self.size  # a thread for each
                self._launch(kernels.flood, columns, self.surface, self.size, along_z, outside, changes)
            is_spreading = changes.copy_to_host().any()
        probes, windings = cuda.device_array((self.count, MOST_PROBES, 3), np.int64), self._zeros(MOST_PROBES)
        self._launch(kernels.find_probes, words, self.surface, outside, self.size, probes, self.counts)
        mesh = self.points, self.faces, self.first
        self._launch(kernels.inspect, self.most_faces, *mesh, self.shift, probes, windings, self.counts)
        self._launch(kernels.invert, words, outside)
        counts = self.counts.copy_to_host()
        is_plain = [
            is_closed(own[kernels.EDGE_HASHES], own[kernels.FACE_HASHES])
            and np.count_nonzero(numbers) == own[kernels.PROBES]
            for own, numbers in zip(counts, windings.copy_to_host(), strict=True)
        ]
        return outside, counts[:, kernels.INNER_CELLS].tolist(), is_plain

    def two_levels(self, filled: Any, coarse: int, fine: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        occupied, boundary = self._zeros(words_for(coarse**3)), self._zeros(words_for(coarse**3))
        self._launch(kernels.mark_cells, coarse**3, filled, coarse, fine, occupied)
        self._launch(kernels.mark_cells, coarse**3, self.surface, coarse, fine, boundary)
        boundary_bits = boundary.copy_to_host()
        counts = np.bitwise_count(boundary_bits.view(np.uint64)).astype(np.int64)
        first_block = counts.cumsum().reshape(counts.shape) - counts
        blocks = np.empty((counts.sum(), block_words(fine)), np.int64)
        if fine > 1:
            cut = cuda.device_array_like(blocks)
            self._launch(
                kernels.cut_blocks, coarse**3, filled, boundary, cuda.to_device(first_block), coarse, fine, cut
            )
            cut.copy_to_host(blocks)
        return occupied.copy_to_host(), boundary_bits, np.split(blocks, first_block[1:, 0])

    def _zeros(self, words: int) -> Any:
        array = cuda.device_array((self.count, words), np.int64)
        self._launch(kernels.clear, words, array)
        return array

    def _launch(self, kernel: Any, work: int, *arguments: Any) -> None:
        """With enough threads for so many items a mesh."""
        blocks = min(work // (WORK_A_THREAD * THREADS), MOST_BLOCKS // self.count) + 1
        kernel[(blocks, self.count), THREADS](*arguments)


def _upload(arrays: list[np.ndarray], starts: np.ndarray) -> Any:
    """One after another on the device, without joining them on the host."""
    joined = cuda.device_array((starts[-1], 3), arrays[0].dtype)
    for array, start in zip(arrays, starts.tolist(), strict=False):
        joined[start : start + len(array)].copy_to_device(array)
    return joined
