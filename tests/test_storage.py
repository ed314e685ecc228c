"""The containers that grids, stores and indexes are kept in."""

import gc
import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trimesh

import mrcnn


@pytest.fixture
def threads_switch_while_parsing():
    """As a finalizer makes them now and then, when a collection starts in the middle of `ast.parse`."""

    def pause(*_):
        if (caller := inspect.currentframe().f_back) and caller.f_code.co_name == "parse":
            time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(pause)
    gc.set_threshold(1, 10**9, 10**9)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(pause)


def test_many_threads_load_at_once(tmp_path, request):
    voxels = mrcnn.voxelize(trimesh.creation.icosphere(), 8, 4)
    voxels.save(path := tmp_path / "ball.npz")

    def load(depth):
        return load(depth - 1) if depth else mrcnn.Voxels.load(path)

    request.getfixturevalue("threads_switch_while_parsing")
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(load, range(12)))
    assert all((each.to_dense() == voxels.to_dense()).all() for each in loaded)
