"""Which things belong together: vertices at one place, and whatever a list of links connects."""

import numpy as np

from mrcnn.bits import WORD, scramble
from mrcnn.compiled import helper, kernel


def weld(keys: np.ndarray) -> np.ndarray:
    """For each key, the index of its first occurrence."""
    bits = (2 * len(keys)).bit_length()
    first = np.empty(len(keys), np.int32)
    _weld(keys, np.full(2**bits, -1, np.int32), bits, first)
    return first


def connected(links: np.ndarray, count: int) -> np.ndarray:
    """A group, numbered from 0, for each of `count` things. A row of `links` names things of one group."""
    groups = np.arange(count, dtype=np.int32)
    _connect(np.ascontiguousarray(links, np.int32), groups)
    return groups


@helper
def join(parent: np.ndarray, a: int, b: int) -> None:
    """Union-find, in which a parent always comes before its child."""
    while parent[a] != a:
        parent[a] = parent[parent[a]]
        a = parent[a]
    while parent[b] != b:
        parent[b] = parent[parent[b]]
        b = parent[b]
    parent[max(a, b)] = min(a, b)


@helper
def number_groups(parent: np.ndarray) -> int:
    """Replace each parent by the number of its group, and return how many there are."""
    count = 0
    for i in range(len(parent)):
        is_root = parent[i] == i
        parent[i] = count if is_root else parent[parent[i]]
        count += is_root
    return count


@kernel
def _connect(links: np.ndarray, parent: np.ndarray) -> None:
    for row in range(len(links)):
        for column in range(1, links.shape[1]):
            join(parent, links[row, 0], links[row, column])
    number_groups(parent)


@kernel
def _weld(keys: np.ndarray, table: np.ndarray, bits: int, first: np.ndarray) -> None:
    for i, key in enumerate(keys):
        slot = scramble(key) >> (WORD - bits) & (len(table) - 1)
        while table[slot] >= 0 and keys[table[slot]] != key:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = i
        first[i] = table[slot]
