"""Binary glTF: the default scene as a viewer shows it before any animation.

trimesh misreads quantized, sparse and morphed meshes, and copies instances before they can be counted.
"""

import base64
import json
import struct
from typing import Any

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_instances, check_triangles, check_vertices
from mrcnn.shapes.polygons import NO_FACES, Arrays, unroll_strips
from mrcnn.shapes.scenes import Body, find_placements, merge

Json = dict[str, Any]
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_POINTS, _LINES, _TRIANGLES, _STRIP, _FAN = 0, (1, 2, 3), 4, 5, 6
_INSTANCING = "EXT_mesh_gpu_instancing"
# Extensions that are read, or that change only the looks.
_KNOWN = ("KHR_mesh_quantization", _INSTANCING, "KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_")


def parse_glb(data: bytes) -> Arrays:
    return merge(Glb(data).bodies())


class Glb:
    def __init__(self, data: bytes) -> None:
        if not data.startswith(b"glTF"):
            raise InputError("not a GLB file: it must begin with glTF")
        version, size, json_size = struct.unpack_from("<3I", data.ljust(20, b"\xff"), 4)
        if len(data) < size:
            raise InputError(f"truncated: it holds {len(data):,} of its {size:,} bytes")
        self.tree: Json = json.loads(data[20 : 20 + json_size].rstrip(b"\0"))
        self.binary = memoryview(data)[28 + json_size :]
        if unread := [name for name in self.tree.get("extensionsRequired", ()) if not name.startswith(_KNOWN)]:
            raise InputError(f"needs the extension {unread[0]}; export it as plain, uncompressed triangles")
        if version != 2:
            raise InputError(f"is glTF {version}; export it as glTF 2")

    def bodies(self) -> list[Body]:
        """A body for each distinct primitive, in the order of the file."""
        nodes = self.tree.get("nodes") or [{"mesh": i} for i in range(len(self.tree.get("meshes", ())))]
        below: dict[Any, Any] = {i: node.get("children", ()) for i, node in enumerate(nodes)}
        roots = set(below).difference(*below.values())
        if self.tree.get("scenes"):
            roots = self.tree["scenes"][self.tree.get("scene", 0)].get("nodes", ())
        graph = {i: [(j, _matrix(nodes[j])) for j in children] for i, children in (below | {"scene": roots}).items()}
        world = find_placements("scene", graph)
        copies: dict[str, tuple[Json, Json, list[np.ndarray]]] = {}
        for i in sorted(i for i in world.keys() - {"scene"} if "mesh" in nodes[i]):
            mesh = self.tree["meshes"][nodes[i]["mesh"]]
            node = {"weights": mesh.get("weights", ())} | nodes[i]
            for primitive in mesh["primitives"]:
                if "POSITION" in primitive["attributes"] and primitive.get("mode") not in _LINES:
                    geometry = repr([primitive | {"material": 0}, node["weights"], node.get("skin"), _instancing(node)])
                    copies.setdefault(geometry, (node, primitive, []))[2].append(world[i])
        drawn = [(node, primitive, np.concatenate(placements)) for node, primitive, placements in copies.values()]
        self._check_counts(drawn)
        return [self._body(node, primitive, placements, world) for node, primitive, placements in drawn]

    def _check_counts(self, drawn: list[tuple[Json, Json, np.ndarray]]) -> None:
        instances = triangles = vertices = 0
        for node, primitive, placements in drawn:
            accessors, position = self.tree["accessors"], primitive["attributes"]["POSITION"]
            copies = len(placements) * max((accessors[i]["count"] for i in _instancing(node).values()), default=1)
            corners = accessors[primitive.get("indices", position)]["count"]
            instances += copies
            triangles += copies * (corners // 3 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else corners)
            vertices += copies * accessors[position]["count"]
        check_triangles(triangles)
        check_vertices(vertices)
        check_instances(instances)

    def _body(self, node: Json, primitive: Json, placements: np.ndarray, world: dict[int, np.ndarray]) -> Body:
        attributes = primitive["attributes"]
        vertices = self._read(attributes["POSITION"]).astype(np.float64)
        for weight, target in zip(node["weights"], primitive.get("targets", ()), strict=False):
            if weight and "POSITION" in target:
                vertices += weight * self._read(target["POSITION"])
        if "skin" in node and "JOINTS_0" in attributes:  # the joints place it, not its node
            vertices, placements = self._posed(vertices, attributes, node["skin"], world), np.eye(4)[None]
        if instancing := _instancing(node):
            parts = {name.lower(): self._read(i) for name, i in instancing.items() if not name.startswith("_")}
            placements = (placements[:, None] @ _matrix(parts)).reshape(-1, 4, 4)
        corners = self._read(primitive["indices"]).ravel() if "indices" in primitive else np.arange(len(vertices))
        mode = primitive.get("mode", _TRIANGLES)
        if mode == _POINTS:
            return Body(vertices[corners], NO_FACES, placements)
        if mode == _STRIP:
            corners = unroll_strips(corners.astype(np.int64))
        elif mode == _FAN:
            corners = np.column_stack([np.full_like(corners[2:], corners[0]), corners[1:-1], corners[2:]])
        return Body(vertices, corners.reshape(-1, 3), placements)

    def _posed(self, vertices: np.ndarray, attributes: Json, index: int, world: dict[int, np.ndarray]) -> np.ndarray:
        skin = self.tree["skins"][index]
        joints = np.array([world[joint][0] for joint in skin["joints"]])
        if "inverseBindMatrices" in skin:
            joints = joints @ self._read(skin["inverseBindMatrices"]).reshape(-1, 4, 4)[: len(joints)].mT
        posed = np.zeros_like(vertices)
        for name in (name for name in attributes if name.startswith("JOINTS_")):
            weights = self._read(attributes[name.replace("JOINTS", "WEIGHTS")])
            for joint, weight in zip(self._read(attributes[name]).T, weights.T, strict=True):
                moved = np.einsum("nij,nj->ni", joints[joint, :3, :3], vertices) + joints[joint, :3, 3]
                posed += weight[:, None] * moved
        return posed

    def _read(self, index: int) -> np.ndarray:
        """An accessor's (count, width) values."""
        accessor = self.tree["accessors"][index]
        dtype, shape = np.dtype(_DTYPES[accessor["componentType"]]), (accessor["count"], _WIDTHS[accessor["type"]])
        check_vertices(shape[0])
        values = self._view(accessor, dtype, shape) if "bufferView" in accessor else np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            index_type = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
            rows, values = self._view(sparse["indices"], index_type, (sparse["count"], 1)).ravel(), values.copy()
            values[rows] = self._view(sparse["values"], dtype, (sparse["count"], shape[1]))
        return np.maximum(values / np.iinfo(dtype).max, -1) if accessor.get("normalized") else values

    def _view(self, owner: Json, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        view = self.tree["bufferViews"][owner["bufferView"]]
        uri = self.tree["buffers"][view["buffer"]].get("uri")
        if uri and not uri.startswith("data:"):
            raise InputError(f"its geometry is in another file, {uri}; export it as one GLB")
        buffer = base64.b64decode(uri.partition(",")[2]) if uri else self.binary
        start = view.get("byteOffset", 0)
        strides = (view.get("byteStride") or shape[1] * dtype.itemsize, dtype.itemsize)
        # numpy refuses a shape that reaches past the buffer.
        return np.ndarray(shape, dtype, buffer[start : start + view["byteLength"]], owner.get("byteOffset", 0), strides)


def _instancing(node: Json) -> dict[str, int]:
    return node.get("extensions", {}).get(_INSTANCING, {}).get("attributes", {})


def _matrix(node: Json) -> np.ndarray:
    """A node's 4 x 4 transform, or (k, 4, 4) of them if its parts are arrays of k rows."""
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    linear, shift = np.eye(3), np.asarray(node.get("translation", (0, 0, 0)))
    if "rotation" in node:
        from scipy.spatial.transform import Rotation

        linear = Rotation.from_quat(np.array(node["rotation"], float)).as_matrix()
    linear = linear * np.asarray(node.get("scale", (1, 1, 1)))[..., None, :]
    matrix = np.tile(np.eye(4), (*np.broadcast_shapes(linear.shape[:-2], shift.shape[:-1]), 1, 1))
    matrix[..., :3, :3], matrix[..., :3, 3] = linear, shift
    return matrix
