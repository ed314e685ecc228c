"""Tensors on disk: safetensors, with a versioned header and a checksum."""

import hashlib
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, contiguous_format

from mrcnn.errors import InputError
from mrcnn.storage import StrPath, make_header, parse_header, reading


def encode_tensors(content: str, fields: dict[str, Any], tensors: dict[str, Tensor]) -> bytes:
    header = make_header(content, fields)
    # As copies, since safetensors refuses weights that layers share.
    tensors = {name: value.detach().cpu().clone(memory_format=contiguous_format) for name, value in tensors.items()}
    return save(tensors, {"mrcnn": header, "sha256": _checksum(header, tensors)})


def read_tensors(path: StrPath, content: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with reading(path, content):
        try:
            with safe_open(Path(path).expanduser(), "pt") as file:
                metadata = file.metadata()
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise ValueError(error) from error
        fields = parse_header(content, metadata["mrcnn"])
        if metadata["sha256"] != _checksum(metadata["mrcnn"], tensors):
            raise InputError("damaged: its checksum does not match")
    return fields, tensors


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
