"""How much one shape may hold. Readers check a count before they spend memory on it."""

from mrcnn.errors import InputError

MAX_FILE_BYTES = 2**31
MAX_TRIANGLES = 50_000_000
MAX_INSTANCES = 2_000_000


def check_bytes(size: int, limit: int = MAX_FILE_BYTES) -> None:
    _check(size, "bytes", limit)


def check_triangles(count: int) -> None:
    _check(count, "triangles or points", MAX_TRIANGLES)


def check_vertices(count: int) -> None:
    _check(count, "vertices", 3 * MAX_TRIANGLES)


def check_instances(count: int) -> None:
    _check(count, "placed parts", MAX_INSTANCES)


def _check(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is over the limit of {limit:,}")
