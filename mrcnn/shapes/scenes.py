"""Assemblies: bodies placed many times, counted before they are copied into one mesh."""

from collections.abc import Hashable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_instances, check_triangles, check_vertices
from mrcnn.shapes.polygons import NO_FACES, Arrays, check_indices

Children = Sequence[tuple[Any, np.ndarray]]  # each with its 4 x 4 placement in the parent


class Body(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    placements: np.ndarray  # (k, 4, 4)


def find_placements(root: Hashable, children: Mapping[Any, Children]) -> dict[Any, np.ndarray]:
    """The (k, 4, 4) placements of every node that the root leads to."""
    graph = {node: [child for child, _ in below] for node, below in children.items()}
    try:
        parents_first = list(TopologicalSorter(graph).static_order())[::-1]
    except CycleError:
        raise InputError("damaged: an assembly contains itself") from None
    counts = dict.fromkeys(parents_first, 0) | {root: 1}
    for node in parents_first:
        for child in graph.get(node, ()):
            counts[child] += counts[node]
    check_instances(sum(counts.values()))
    arriving, placements = {root: [np.eye(4)[None]]}, {}
    for node in filter(counts.get, parents_first):
        placements[node] = np.concatenate(arriving.pop(node))
        for child, matrix in children.get(node, ()):
            arriving.setdefault(child, []).append(placements[node] @ matrix)
    return placements


def merge(bodies: Sequence[Body]) -> Arrays:
    """Every body at each of its placements. Points count only where there is no surface."""
    bodies = [body for body in bodies if len(body.faces)] or bodies
    check_triangles(sum(len(body.placements) * (len(body.faces) or len(body.vertices)) for body in bodies))
    check_vertices(sum(len(body.placements) * len(body.vertices) for body in bodies))
    all_vertices, all_faces, offset = [np.empty((0, 3))], [NO_FACES], 0
    for vertices, faces, placements in bodies:
        check_indices(faces, len(vertices))
        linear, shift = placements[:, :3, :3], placements[:, None, :3, 3]
        all_vertices.append((vertices @ linear.transpose(0, 2, 1) + shift).reshape(-1, 3))
        starts = offset + len(vertices) * np.arange(len(placements), dtype=np.int32)
        copies = faces.astype(np.int32) + starts[:, None, None]
        mirrored = np.linalg.det(linear) < 0
        copies[mirrored] = copies[mirrored, :, ::-1]
        all_faces.append(copies.reshape(-1, 3))
        offset += len(placements) * len(vertices)
    return np.concatenate(all_vertices), np.concatenate(all_faces)


def flatten(scene: Any) -> Arrays:
    """A trimesh scene's meshes or clouds, in place."""
    import trimesh

    placed = [(scene.geometry[name], matrix) for matrix, name in map(scene.graph.get, scene.graph.nodes_geometry)]
    return merge(
        [
            Body(np.asarray(shape.vertices), np.asarray(getattr(shape, "faces", NO_FACES)), matrix[None])
            for shape, matrix in placed
            if isinstance(shape, trimesh.Trimesh | trimesh.PointCloud)
        ]
    )
