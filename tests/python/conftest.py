import ctypes
import mmap
import os
import uuid

import numpy as np
import pytest

# For what is compiled while the tests are collected.
os.environ["TILEWRIGHT_DB"] = ""


def pytest_addoption(parser):
    parser.addoption(
        "--candidates", type=int, default=1, help="run so many candidates of each sketch"
    )
    parser.addoption(
        "--float-step", type=int, default=40009, help="test maths at every so many float32s"
    )


@pytest.fixture(autouse=True)
def tuning_database(tmp_path_factory, monkeypatch):
    """No test sees the user's records, or another test's."""
    path = tmp_path_factory.getbasetemp() / "databases" / f"{uuid.uuid4()}.db"
    monkeypatch.setenv("TILEWRIGHT_DB", str(path))
    return path


@pytest.fixture(autouse=True, scope="session")
def disk_cache(tmp_path_factory):
    """Unless one is chosen, the run has a cache of its own."""
    os.environ.setdefault("TILEWRIGHT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def fenced():
    """Copies a small array to the start or the end of a page whose neighbours cannot be touched."""

    def place(array, at_end):
        page = mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, 3 * page), "uint8")
        for fence in (pages[:page], pages[2 * page :]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
        first = 2 * page - array.nbytes if at_end else page
        copy = pages[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    return place
