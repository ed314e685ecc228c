"""Fetching a published data set, once, into the user's cache."""

import zipfile
from pathlib import Path

from platformdirs import user_cache_path

from mrcnn.errors import InputError

# Each zip's address, and its SHA-256 where one is published.
ZIPS = {
    "modelnet10": (
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",
    ),
    "modelnet40": (
        "http://modelnet.cs.princeton.edu/ModelNet40.zip",
        "42dc3e656932e387f554e25a4eb2cc0e1a1bd3ab54606e2a9eae444c60e536ac",
    ),
    "mfcad": ("https://github.com/hducg/MFCAD/archive/ef6d58a.zip", None),
    "mfcad-splits": ("https://github.com/hducg/MFCAD_GNN/archive/086cca1e6ea7b2d05e99823d32d88c266634cc52.zip", None),
}


def download(name: str, parameter: str = "data") -> Path:
    """`parameter` is the one that takes a local copy instead."""
    import pooch

    if name not in ZIPS:
        raise InputError(f"{name} cannot be downloaded; pass its folder or zip as {parameter}")
    (url, checksum), advice = ZIPS[name], f"Pass a local folder or zip instead, as the parameter {parameter}."
    try:
        path = Path(pooch.retrieve(url, checksum, f"{name}.zip", user_cache_path("mrcnn"), progressbar=True))
    except OSError as error:
        raise InputError(f"could not download {url} ({type(error).__name__}). {advice}") from None
    except ValueError:
        raise InputError(f"{url} did not give the zip with the published checksum. {advice}") from None
    if not zipfile.is_zipfile(path):
        path.unlink()
        raise InputError(f"{url} did not give a whole zip. {advice}")
    return path
