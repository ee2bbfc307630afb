"""The simulator gives, bit for bit, what a device gave."""

import json
from pathlib import Path

import pytest
from probes import FAMILIES, Map, digest

from tilewright import simulator

RECORDING = Path(__file__).with_name("recording.json")


def simulate(probe):
    arguments = [
        simulator.TensorMap(**vars(a)) if isinstance(a, Map) else a for a in probe.arguments
    ]
    simulator.Program(probe.source).launch(
        "k", *arguments, grid=probe.grid, block=probe.block, shared_bytes=probe.shared_bytes
    )
    return probe.outputs()


@pytest.mark.parametrize("family", FAMILIES)
def test_probes_give_what_was_recorded(family):
    outputs = {label: row for probe in FAMILIES[family]() for label, row in simulate(probe).items()}
    recorded = json.loads(RECORDING.read_text())["digests"]
    assert [label for label, row in outputs.items() if digest(row) != recorded.get(label)] == []
