"""Kernels as PyTorch operators."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright._core import ArgumentError, Kernel, Parameter

# An operator lasts as long as its library does.
_libraries: dict[str, torch.library.Library] = {}


def _sides(kernel: Kernel) -> tuple[list[Parameter], list[Parameter]]:
    inputs = [parameter for parameter in kernel.parameters if not parameter.is_output]
    outputs = [parameter for parameter in kernel.parameters if parameter.is_output]
    if not outputs or not any(parameter.is_array for parameter in inputs):
        raise ArgumentError(f"an operator needs an array to read and one to write, unlike {kernel}")
    return inputs, outputs


def _schema_type(parameter: Parameter) -> str:
    if parameter.is_array:
        return "Tensor"
    return "bool" if parameter.dtype == "bool" else "float" if "float" in parameter.dtype else "int"


def _fake_outputs(kernel: Kernel, args: Sequence[Any]) -> list[torch.Tensor]:
    inputs, outputs = _sides(kernel)
    known: dict[int | str, Any] = {}
    for parameter, arg in zip(inputs, args, strict=True):
        if not parameter.is_array:
            known[parameter.name] = arg
            continue
        torch._check_value(
            arg.dim() == len(parameter.shape), lambda p=parameter: f"`{p.name}` must be {p}"
        )
        for extent, size in zip(parameter.shape, arg.shape, strict=True):
            right = extent if isinstance(extent, int) else known.setdefault(extent, size)
            torch._check_value(size == right, lambda p=parameter: f"`{p.name}` must be {p}")
    shapes: list[Any] = [
        [n if isinstance(n, int) else known.get(n) for n in out.shape] for out in outputs
    ]
    if any(size is None for shape in shapes for size in shape):
        # Solving for the symbols takes plain numbers, so the graph is made for these sizes alone.
        sizes = [[int(n) for n in arg.shape] if torch.is_tensor(arg) else arg for arg in args]
        shapes = list(kernel.output_shapes(*sizes))
    like = next(arg for arg in args if torch.is_tensor(arg))
    return [
        like.new_empty(shape, dtype=getattr(torch, output.dtype))
        for output, shape in zip(outputs, shapes, strict=True)
    ]


def _define(kernel: Kernel, name: str) -> Any:
    namespace, _, short = name.partition("::")
    inputs, outputs = _sides(kernel)
    if not (name.isascii() and namespace.isidentifier() and short.isidentifier()):
        raise ArgumentError(f"an operator's name is like `mine::scale` or `scale`, not {name!r}")
    if name in _libraries:
        _libraries.pop(name)._destroy()
    library = _libraries[name] = torch.library.Library(namespace, "FRAGMENT")
    arguments = ", ".join(f"{_schema_type(it)} arg{i}" for i, it in enumerate(inputs))
    results = ", ".join(["Tensor"] * len(outputs))
    library.define(
        f"{short}({arguments}) -> {results if len(outputs) == 1 else f'({results})'}",
        tags=[torch.Tag.pt2_compliant_tag],
    )
    compact = [parameter.is_array and parameter.is_compact for parameter in inputs]

    def run(*args: Any) -> Any:
        return kernel(*[a.contiguous() if c else a for a, c in zip(args, compact, strict=True)])

    def fake(*args: Any) -> Any:
        tensors = _fake_outputs(kernel, args)
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    library.impl(short, run, "CompositeExplicitAutograd")
    torch.library.register_fake(name, fake, lib=library)
    return getattr(getattr(torch.ops, namespace), short).default


def _wiring(forward: Kernel, backward: Kernel) -> tuple[list[int], list[int]]:
    """For each input of `backward`, its position among the forward inputs, the outputs and their
    gradients. For each of its outputs, the position of the input whose gradient it is."""
    inputs, outputs = _sides(forward)
    takes, gives = _sides(backward)
    sources = {parameter.name: i for i, parameter in enumerate(inputs + outputs)}
    first_gradient = len(sources)
    targets: dict[str, int] = {}
    for prefix in ("d", "grad_"):
        sources = {prefix + it.name: first_gradient + i for i, it in enumerate(outputs)} | sources
        targets |= {prefix + it.name: i for i, it in enumerate(inputs) if it.is_array}
    if all(it.name in sources for it in takes) and all(it.name in targets for it in gives):
        return [sources[it.name] for it in takes], [targets[it.name] for it in gives]
    floats = [i for i, it in enumerate(inputs) if it.is_array and "float" in it.dtype]
    if (len(takes), len(gives)) != (len(inputs) + len(outputs), len(floats)):
        raise ArgumentError(
            f"{backward} must name its parameters as {forward} does, with `dX` for the gradient "
            "of `X`, or else take the inputs and the outputs' gradients and give the inputs'"
        )
    return [*range(len(inputs)), *range(first_gradient, first_gradient + len(outputs))], floats


def as_torch_op(kernel: Kernel, name: str, backward: Kernel | None) -> Any:
    name = name if "::" in name else f"tilewright::{name}"
    sources, targets = _wiring(kernel, backward) if backward else ([], [])
    operator = _define(kernel, name)
    backward_operator = backward and _define(backward, f"{name}_backward")

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = [*inputs, *(output if isinstance(output, tuple) else [output])]
        ctx.input_count = len(inputs)
        ctx.values = [None if torch.is_tensor(value) else value for value in values]
        ctx.positions = [i for i, value in enumerate(ctx.values) if value is None and i in sources]
        ctx.save_for_backward(*(values[i] for i in ctx.positions))

    def differentiate(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if backward_operator is None:
            raise ArgumentError(f"{name} has no gradient: give `as_torch_op` a backward kernel")
        values = dict(enumerate([*ctx.values, *gradients]))
        values.update(zip(ctx.positions, ctx.saved_tensors, strict=True))
        results = backward_operator(*(values[i] for i in sources))
        found = dict(zip(targets, results if len(targets) > 1 else [results], strict=True))
        for i, is_needed in enumerate(ctx.needs_input_grad):
            if is_needed and i not in found:
                raise ArgumentError(
                    f"the backward kernel of {name} gives no gradient for input {i}"
                )
        return tuple(found.get(i) for i in range(ctx.input_count))

    def refuse(ctx: Any, *gradients: Any) -> None:
        raise ArgumentError(f"{name} has no second derivative")

    torch.library.register_autograd(
        name, differentiate, setup_context=remember, lib=_libraries[name]
    )
    if backward:
        torch.library.register_autograd(
            f"{name}_backward", refuse, lib=_libraries[f"{name}_backward"]
        )
    return operator
