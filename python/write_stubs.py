"""Writes _core.pyi into the folder that holds the native module."""

import importlib
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

folder = Path(sys.argv[1])
sys.path.append(str(folder))
core = importlib.import_module("_core")

# The exceptions go by the package's name, but the stub must define them.
for value in vars(core).values():
    if isinstance(value, type) and value.__module__ == "tilewright":
        value.__module__ = core.__name__

generator = StubGen(core, quiet=True)
generator.put(core)
# A binding that returns `nb::object` returns something whose type depends on its arguments.
(folder / "_core.pyi").write_text(generator.get().replace(") -> object:", ") -> Any:"))
