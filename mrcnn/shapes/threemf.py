"""3MF packages: what their build places, less what slicers add that is not material.

lib3mf is not used: one triangle with a repeated corner makes it refuse a file, and it walks through
every instance of an assembly before a limit can be checked.
"""

import io
import zipfile
from xml.etree.ElementTree import Element, parse

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_bytes
from mrcnn.shapes.polygons import Arrays
from mrcnn.shapes.scenes import Body, Children, find_placements, merge
from mrcnn.shapes.threemf_model import ModelReader, part_name

MAX_SETTINGS_BYTES = 2**25


def parse_3mf(data: bytes) -> Arrays:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise InputError("truncated: its zip has no end" if data.startswith(b"PK") else "not a 3MF file: it is no zip")
    archive, models = zipfile.ZipFile(io.BytesIO(data)), ModelReader()
    unread = {part_name(entry.filename): entry for entry in archive.infolist()}

    def find(part: str, path: str) -> list[Element]:
        if part not in unread:
            return []
        check_bytes(unread[part].file_size, MAX_SETTINGS_BYTES)
        return parse(archive.open(unread[part])).findall(path)

    links = [link for link in find("_rels/.rels", "*") if link.get("Type", "").endswith("/3dmodel")]
    root = part_name(links[0].attrib["Target"] if links else "3D/3dmodel.model")
    prusa = {(root, item.get("id")): item for item in find("metadata/slic3r_pe_model.config", "object")}
    bambu = {(root, item.get("id")): item for item in find("metadata/model_settings.config", "object")}

    children, waiting = {}, [(root, "build")]
    while waiting:
        part, id_ = key = waiting.pop()
        if part in unread:
            check_bytes(unread[part].file_size)
            models.read(part, archive.open(unread.pop(part)))
        if key not in models.objects:
            raise InputError(f"damaged: {'the build' if id_ == 'build' else f'object {id_}'} is missing from {part}")
        if key not in children:
            placed = models.objects[key].components if models.objects[key].is_material else []
            children[key] = _material_components(placed, bambu[key]) if key in bambu else placed
            waiting += [child for child, _ in children[key]]

    bodies = []
    for key, placements in find_placements((root, "build"), children).items():
        if (item := models.objects[key]).is_material:
            vertices, faces = item.mesh()
            bodies.append(Body(vertices, _material_faces(faces, prusa[key]) if key in prusa else faces, placements))
    return merge([body for body in bodies if len(body.faces)])


def _material_components(components: Children, settings: Element) -> Children:
    """Bambu Studio and OrcaSlicer store each of an object's volumes as a component."""
    roles = {part.get("id"): part.get("subtype", "normal_part") for part in settings.iter("part")}
    return [(key, matrix) for key, matrix in components if _is_material(roles.get(key[1], "normal_part"))]


def _material_faces(faces: np.ndarray, settings: Element) -> np.ndarray:
    """PrusaSlicer stores all of an object's volumes in one mesh, and their ranges of triangles beside it."""
    keep = np.ones(len(faces), bool)
    for volume in settings.iter("volume"):
        values = {entry.get("key"): entry.get("value", "") for entry in volume}
        role = values.get("volume_type", "ParameterModifier" if values.get("modifier") == "1" else "ModelPart")
        keep[int(volume.attrib["firstid"]) : int(volume.attrib["lastid"]) + 1] = _is_material(role)
    return faces[keep]


def _is_material(role: str) -> bool:
    if role in ("NegativeVolume", "negative_part"):
        raise InputError("holds a negative volume, which only a slicer subtracts; export it from there as one mesh")
    return role in ("ModelPart", "normal_part")
