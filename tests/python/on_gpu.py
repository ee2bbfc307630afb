"""Runs GPU kernels on NumPy arrays."""

import numpy as np

import tilewright as tw


def call(kernel, *args):
    """Copies the arrays to the device, calls the kernel, and copies them back."""
    placed = [tw.cuda.array(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    result = kernel(*placed)
    for arg, copy in zip(args, placed, strict=True):
        if isinstance(arg, np.ndarray):
            arg[...] = copy.numpy()
    return result


def run(program, *args, target="cuda", **options):
    """Compiles a program, calls it as `call` does, and returns the kernel."""
    kernel = tw.compile(program, target, **options)
    call(kernel, *args)
    return kernel
