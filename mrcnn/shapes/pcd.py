"""The Point Cloud Library's PCD files: ASCII, binary and compressed."""

import io
import re
import struct

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_bytes, check_triangles
from mrcnn.shapes.polygons import NO_FACES, Arrays
from mrcnn.shapes.text import plain_text


def parse_pcd(data: bytes) -> Arrays:
    data = plain_text(data)
    end = re.search(rb"(?m)^DATA .*\n", data)
    if not end:
        raise InputError("not a PCD file: its header has no DATA line")
    lines = [line.strip() for line in data[: end.end()].decode("latin-1").splitlines()]
    header, body = MetaData.parse_header(lines), data[end.end() :]
    dtype = header.build_dtype()
    if not {"x", "y", "z"} <= set(header.fields):
        raise InputError("has no fields x, y and z")
    check_triangles(header.points)
    check_bytes(header.points * dtype.itemsize)
    if header.data == Encoding.ASCII:  # pypcd4 would round the digits to the header's type
        names = list(dtype.names or ())
        if len(body.rstrip().rpartition(b"\n")[2].split()) < len(names):
            raise InputError("truncated within its last point")
        points = np.loadtxt(io.BytesIO(body), usecols=[names.index(axis) for axis in "xyz"], ndmin=2)
    else:
        is_packed = header.data != Encoding.BINARY
        size = 8 + struct.unpack_from("<I", body.ljust(4))[0] if is_packed else header.points * dtype.itemsize
        if len(body) < size:
            raise InputError(f"truncated: it holds {len(body):,} of its {size:,} bytes of points")
        points = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(data))).numpy(("x", "y", "z"))
    if len(points) < header.points:
        raise InputError(f"truncated: it holds {len(points):,} of its {header.points:,} points")
    return points, NO_FACES
