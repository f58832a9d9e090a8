import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")

# Tests run side by side, one to a core.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference values and real speech, which is not part of the repository."""
    folder = Path(os.environ.get("DESCANT_SHARED", Path(__file__).parents[2] / "shared")).resolve()
    if not (folder / "reference").is_dir():
        reason = f"no reference data in {folder}; set DESCANT_SHARED"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DESCANT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
