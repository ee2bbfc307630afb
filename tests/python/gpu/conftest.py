"""These tests run on a CUDA device if there is one, and otherwise on the simulator."""

import os

import pytest

import tilewright as tw

if tw.cuda.device_count() == 0:
    os.environ["TILEWRIGHT_CUDA"] = "simulate"


def pytest_runtest_setup(item):
    if item.get_closest_marker("device") and tw.cuda.is_simulated():
        pytest.skip("needs a real device")
    if item.get_closest_marker("simulator") and not tw.cuda.is_simulated():
        pytest.skip("needs the simulator")
