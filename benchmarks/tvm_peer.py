"""TVM's side of `against_tvm.py`, in a process of its own.

The folder holds `program.txt` and `arguments.npz`. The program is tuned, unless the folder shows
that it has been. Then each line of input asks for so many seconds of timing, and gets the median.
"""

import importlib
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from race import timed

TRIALS = 192

tvm: Any = importlib.import_module("tvm")
T: Any = importlib.import_module("tvm.script.tirx")
ms: Any = importlib.import_module("tvm.s_tir.meta_schedule")


def tuned(folder: Path) -> tuple[Any, float]:
    """The best kernel, and the seconds that the tuner recorded for it."""
    func = tvm.script.from_source((folder / "program.txt").read_text(), extra_vars={"T": T})
    cores = int(os.environ["TVM_NUM_THREADS"])
    mcpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": mcpu, "num-cores": cores})
    if not (folder / "done").exists():
        ms.tune_tir(func, target, str(folder), TRIALS, num_tuning_cores=cores, seed=0)
        (folder / "done").touch()
    database = ms.database.JSONDatabase(work_dir=str(folder))
    best = ms.tir_integration.compile_tir(database, func, target)
    recorded = min(float(record.run_secs[0]) for record in database.get_all_tuning_records())
    return tvm.compile(best.mod, target).jit()["main"], recorded


def main() -> None:
    folder = Path(sys.argv[1])
    with redirect_stdout(sys.stderr):
        kernel, recorded = tuned(folder)
    arguments = [tvm.runtime.tensor(array) for array in np.load(folder / "arguments.npz").values()]
    kernel(*arguments)
    np.save(folder / "result.npy", arguments[-1].numpy())
    print("ready", recorded, sep="\n", flush=True)
    for line in sys.stdin:
        print(timed(lambda: kernel(*arguments), float(line)), flush=True)


if __name__ == "__main__":
    main()
