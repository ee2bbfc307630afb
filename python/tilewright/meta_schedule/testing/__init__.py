"""Helpers for tests of design spaces, and the workloads that they are tested on."""

import sys

from tilewright import workloads as te_workload
from tilewright.meta_schedule.testing import space_generation

sys.modules[f"{__name__}.te_workload"] = te_workload

__all__ = ["space_generation", "te_workload"]
