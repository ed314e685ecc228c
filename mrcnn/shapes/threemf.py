"""3MF packages: what their build places, less what slicers add that is not material."""

import io
import zipfile
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_bytes
from mrcnn.shapes.polygons import Arrays
from mrcnn.shapes.scenes import Body, find_placements, merge
from mrcnn.shapes.threemf_model import ModelReader, Object

MAX_SETTINGS_BYTES = 2**25
# The roles that PrusaSlicer, Bambu Studio (and OrcaSlicer) and Cura give to a volume.
_MATERIAL = ("ModelPart", "normal_part")
_NEGATIVE = ("NegativeVolume", "negative_part")
_CURA_HELPERS = ("cura:infill_mesh", "cura:cutting_mesh", "cura:support_mesh", "cura:anti_overhang_mesh")


def parse_3mf(data: bytes) -> Arrays:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise InputError("truncated: its zip has no end" if data.startswith(b"PK") else "not a 3MF file: it is no zip")
    package = _Package(data)
    links = [link for link in package.settings("_rels/.rels") if link.get("Type", "").endswith("/3dmodel")]
    root = _part_name(links[0].attrib["Target"] if links else "3D/3dmodel.model")
    prusa = {item.get("id"): item for item in package.settings("metadata/slic3r_pe_model.config")}
    bambu = {
        item.get("id"): item for item in package.settings("metadata/model_settings.config") if item.tag == "object"
    }

    children, waiting = {}, [(root, "build")]
    while waiting:
        if (key := waiting.pop()) in children:
            continue
        settings = bambu.get(key[1], ()) if key[0] == root else ()
        roles = {part.get("id"): part.get("subtype", "normal_part") for part in settings if part.tag == "part"}
        placed = [((_part_name(part), id_), matrix) for (part, id_), matrix in package.object(*key).components]
        children[key] = [
            (child, matrix)
            for child, matrix in placed
            if _is_material(roles.get(child[1], "normal_part")) and not _is_helper(package.object(*child))
        ]
        waiting += [child for child, _ in children[key]]

    bodies = []
    for (part, id_), placements in find_placements((root, "build"), children).items():
        item = package.object(part, id_)
        if item.unread:
            raise InputError(f"object {id_} is a {item.unread}, which is not read; export it as a plain mesh")
        if item.triangles:
            faces = np.concatenate(item.triangles)
            faces = _material_faces(faces, prusa[id_]) if part == root and id_ in prusa else faces
            bodies.append(Body(np.concatenate([np.empty((0, 3)), *item.vertices]), faces, placements))
    return merge([body for body in bodies if len(body.faces)])


class _Package:
    """Reads a model part when one of its objects is first asked for."""

    def __init__(self, data: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        self.unread = {_part_name(entry.filename): entry for entry in self.archive.infolist()}
        self.models = ModelReader()

    def object(self, part: str, id_: str) -> Object:
        if entry := self.unread.pop(part, None):
            check_bytes(entry.file_size)
            with self.archive.open(entry) as stream:
                self.models.read(part, stream)
        if (part, id_) not in self.models.objects:
            raise InputError(f"damaged: {'the build' if id_ == 'build' else f'object {id_}'} is missing from {part}")
        return self.models.objects[part, id_]

    def settings(self, part: str) -> list[ElementTree.Element]:
        if part not in self.unread:
            return []
        check_bytes(self.unread[part].file_size, MAX_SETTINGS_BYTES)
        with self.archive.open(self.unread[part]) as stream:
            return list(ElementTree.parse(stream).getroot())


def _part_name(name: str) -> str:
    return unquote(name).replace("\\", "/").lstrip("/").lower()


def _is_material(role: str) -> bool:
    if role in _NEGATIVE:
        raise InputError("holds a negative volume, which only a slicer subtracts; export it from there as one mesh")
    return role in _MATERIAL


def _is_helper(item: Object) -> bool:
    in_cura = any(item.metadata.get(name, "").lower() == "true" for name in _CURA_HELPERS)
    return in_cura or item.kind in ("support", "solidsupport", "other")


def _material_faces(faces: np.ndarray, settings: ElementTree.Element) -> np.ndarray:
    """PrusaSlicer stores all of an object's volumes in one mesh, and their ranges of triangles beside it."""
    keep = np.ones(len(faces), bool)
    for volume in settings.iter("volume"):
        values = {entry.get("key"): entry.get("value", "") for entry in volume}
        role = values.get("volume_type", "ParameterModifier" if values.get("modifier") == "1" else "ModelPart")
        keep[int(volume.attrib["firstid"]) : int(volume.attrib["lastid"]) + 1] = _is_material(role)
    return faces[keep]
