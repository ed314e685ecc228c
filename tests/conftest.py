import pytest

import mrcnn


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def parts_folder(tmp_path_factory):
    return mrcnn.write_parts(tmp_path_factory.mktemp("parts"), train=16, test=4)


@pytest.fixture(scope="session")
def parts(parts_folder):
    return mrcnn.VoxelDataset.from_folder(parts_folder, 8, 4)


@pytest.fixture(scope="session")
def model(parts):
    return mrcnn.train(parts, epochs=25, device="cpu", progress=False)


@pytest.fixture(scope="session")
def paper_model(parts):
    return mrcnn.train(parts, epochs=12, recipe="paper", device="cpu", progress=False)
