"""The programs of examples/tasks, against their NumPy or PyTorch versions."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import torch
from race import race

TASKS = Path(__file__).parents[1] / "examples" / "tasks"


def main() -> None:
    blur, stencil, nearest, layer, gate = (
        SimpleNamespace(**runpy.run_path(str(TASKS / f"{name}.py")))
        for name in ("blur", "stencil", "nearest", "int8_layer", "torch_gate")
    )
    hidden = torch.randn(512, 2 * gate.HIDDEN, requires_grad=True)
    ones, spare = torch.ones(512, gate.HIDDEN), stencil.plate.copy()
    pairs = {
        "Gate and its gradient": [
            lambda f=f: torch.autograd.grad(f(hidden), hidden, ones)
            for f in (gate.fused_gate, gate.plain_gate)
        ],
        "The model round it": [
            lambda model=model: gate.gradients(model, gate.tokens)
            for model in (gate.ours, gate.theirs)
        ],
        "Blur": [lambda: blur.kernel(blur.image), lambda: blur.with_numpy(blur.image, blur.taps)],
        "Stencil": [
            lambda f=f: f(0.2, stencil.plate, spare) for f in (stencil.kernel, stencil.with_numpy)
        ],
        "Nearest centre": [
            lambda f=f: f(nearest.x, nearest.c) for f in (nearest.kernel, nearest.with_numpy)
        ],
        "int8 layer": [lambda f=f: f(layer.x) for f in (layer.kernel, layer.with_numpy)],
    }
    print(f"\n{'':24}{'Ours, us':>10}{'Peer, us':>10}{'Ratio':>8}")
    for name, pair in pairs.items():
        ours, peer = race(dict(zip("ab", pair, strict=True)), rounds=3, seconds=0.05).values()
        print(f"{name:24}{ours * 1e6:10.0f}{peer * 1e6:10.0f}{peer / ours:8.2f}")


if __name__ == "__main__":
    main()
