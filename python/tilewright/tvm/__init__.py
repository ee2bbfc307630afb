"""Tilewright under Apache TVM's names.

After `install()`, `import tvm` gives this package.
"""

import sys
from types import ModuleType

from tilewright._core import Error
from tilewright.tvm._names import MODULES


def _publish() -> dict[str, ModuleType]:
    """Makes each module of the table, as an attribute of its parent."""
    made = {"": sys.modules[__name__]}
    for path, contents in sorted(MODULES.items()):
        if isinstance(contents, ModuleType):
            made[path] = contents
        else:
            made.setdefault(path, ModuleType(f"tvm{path}"))
            vars(made[path]).update(contents)
        if path:
            parent, _, name = path.rpartition(".")
            setattr(made[parent], name, made[path])
    return made


_MODULES = _publish()
sys.modules.update({__name__ + path: module for path, module in _MODULES.items()})


def install() -> None:
    """Makes `import tvm` and `import tvm_ffi` resolve to Tilewright, in this process."""
    if sys.modules.get("tvm", _MODULES[""]) is not _MODULES[""]:
        raise Error("Apache TVM is already imported: call `install()` before `import tvm`")
    sys.modules.update({"tvm" + path: module for path, module in _MODULES.items()})
    sys.modules.setdefault("tvm_ffi", _MODULES[".ffi"])
