"""Records what a device gives for each probe: python tests/python/simulator/record.py FOLDER

It needs an sm_90 device and nvcc, and nothing of Tilewright. FOLDER gets `recording.json`, to be
copied beside this file, and `outputs.npz`, which shows how a probe that fails differs.
"""

import ctypes
import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from probes import FAMILIES, Map, digest

MAP_TYPES = {"uint8": 0, "uint16": 1, "uint32": 2, "uint64": 4, "float16": 6, "float32": 7}


def assemble(source):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cu").write_text(source)
        command = ["nvcc", "-w", "-cubin", "-gencode=arch=compute_90a,code=sm_90a", "probe.cu"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "probe.cubin").read_bytes()


def call(name, *arguments):
    pointers = [
        ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in arguments
    ]
    if result := getattr(ctypes.CDLL("libcuda.so.1"), name)(*pointers):
        raise RuntimeError(f"{name} gave error {result}")


def made_by(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


def encode(tiles, address):
    memory, array = np.zeros(192, "uint8"), tiles.array
    encoded = memory[-memory.ctypes.data % 64 :]
    shape = [np.array(array.shape[::-1], "uint64"), np.array([*array.strides[-2::-1], 0], "uint64")]
    box = [np.array(each[::-1], "uint32") for each in (tiles.box, tiles.steps or [1] * array.ndim)]
    modes = [0, [0, 32, 64, 128].index(tiles.swizzle), 0, int(tiles.fill_with_nan)]
    kind = MAP_TYPES[array.dtype.name]
    call("cuTensorMapEncodeTiled", encoded, kind, array.ndim, address, *shape, *box, *modes)
    return encoded


def run(probe, binary):
    call("cuInit", 0)
    call("cuCtxSetCurrent", made_by("cuDevicePrimaryCtxRetain", 0))
    kernel = made_by("cuModuleGetFunction", made_by("cuModuleLoadData", binary), b"k")
    copies, values = [], []
    for argument in probe.arguments:
        array = argument.array if isinstance(argument, Map) else argument
        size = ctypes.c_size_t(array.nbytes)
        address = made_by("cuMemAlloc_v2", size)
        call("cuMemcpyHtoD_v2", address, array, size)
        copies.append((array, address, size))
        values.append(
            np.array([address.value], "uint64") if array is argument else encode(argument, address)
        )
    pointers = np.array([value.ctypes.data for value in values], "uint64")
    call(
        "cuLaunchKernel",
        kernel,
        probe.grid,
        1,
        1,
        probe.block,
        1,
        1,
        probe.shared_bytes,
        None,
        pointers,
        None,
    )
    call("cuMemcpyDtoH_v2", *copies[0])
    name = ctypes.create_string_buffer(100)
    call("cuDeviceGetName", name, 100, 0)
    return name.value.decode(), {label: row.view("uint8") for label, row in probe.outputs().items()}


def main(folder):
    probes = [probe for family in FAMILIES.values() for probe in family()]
    sources = list({probe.source for probe in probes})
    with ThreadPoolExecutor() as pool:
        binaries = dict(zip(sources, pool.map(assemble, sources), strict=True))
    outputs, device, worker = {}, None, None
    for probe in probes:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            device, rows = worker.submit(run, probe, binaries[probe.source]).result()
            outputs |= rows
        except RuntimeError as error:
            # A fault ruins the process's context.
            print(f"{probe.labels[0]}: {error}")
            worker = worker.shutdown()
    recording = {
        "device": device,
        "digests": {label: digest(row) for label, row in outputs.items()},
    }
    (folder / "recording.json").write_text(json.dumps(recording, indent=0) + "\n")
    np.savez_compressed(folder / "outputs.npz", **outputs)
    print(f"recorded {len(outputs)} outputs on {device}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
