"""PyTorch's tensors on the CPU, and kernels as its operators."""

import os
import subprocess
import sys

import pytest

import tilewright as tw
from tilewright.script import from_source

torch = pytest.importorskip("torch")


def compiled(parameters, body, names):
    matches = "".join(
        f'\n    {name} = T.match_buffer({name}_, (n, 5), "float64")' for name in names
    )
    handles = ", ".join(f"{name}_: T.handle" for name in names)
    return tw.compile(
        from_source(f"""
@T.prim_func
def main({parameters}{handles}):
    n = T.int64(){matches}
    for i, j in T.grid(n, 5):
        {body}
""")
    )


@pytest.fixture(scope="module", params=["by name", "by position"])
def gate(request):
    forward = compiled("s: T.float64, ", "Y[i, j] = T.exp(X[i, j] * s) * G[i, j]", ["X", "G", "Y"])
    if request.param == "by name":
        body = "dX[i, j] = dY[i, j] * Y[i, j] * s; dG[i, j] = dY[i, j] * T.exp(X[i, j] * s)"
        names = ["dY", "Y", "X", "dG", "dX"]
    else:
        body = "Q[i, j] = D[i, j] * T.exp(A[i, j] * s); P[i, j] = Q[i, j] * B[i, j] * s"
        names = ["A", "B", "D", "P", "Q"]
    backward = compiled("s: T.float64, ", body.replace("; ", "\n        "), names)
    return forward.as_torch_op("gate", backward=backward)


def tensors(rows):
    generator = torch.Generator().manual_seed(rows)
    return [torch.randn(5, rows, generator=generator).double().T.requires_grad_() for _ in "xg"]


def test_an_operator_has_gradients_and_passes_opcheck(gate):
    x, g = tensors(7)
    torch.testing.assert_close(torch.ops.tilewright.gate(0.5, x, g), (x * 0.5).exp() * g)
    assert torch.autograd.gradcheck(gate, (0.5, x, g))
    torch.library.opcheck(gate, (0.5, x, g))


def test_an_operator_compiles_as_one_graph_for_all_sizes(gate):
    torch.compiler.reset()
    model = torch.compile(
        lambda x, g: gate(2.0, x, g + 1).sum(), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for rows in (7, 9):
        x, g = tensors(rows)
        with torch.compiler.set_stance("default" if rows == 7 else "fail_on_recompile"):
            model(x, g).backward()
        torch.testing.assert_close(g.grad, (2 * x).exp())


def test_shapes_that_are_formulas_and_a_missing_gradient():
    kernel = tw.compile(
        from_source("""
@T.prim_func
def main(x: T.handle, y: T.handle, Last: T.Buffer((1,), "float32")):
    n = T.int32()
    X = T.match_buffer(x, (n + 1,), "float32")
    Y = T.match_buffer(y, (n,), "float32")
    for i in range(n):
        Y[i] = X[i + 1] - X[i]
    Last[0] = X[n]
""")
    )
    steps, x = kernel.as_torch_op("mine::steps"), torch.arange(6.0) ** 2
    torch.library.opcheck(steps, (x,))
    assert [it.tolist() for it in steps(x)] == [[1, 3, 5, 7, 9], [25]]
    with pytest.raises(tw.ArgumentError, match="give `as_torch_op` a backward kernel"):
        steps(x.requires_grad_())[0].sum().backward()
    with pytest.raises(tw.ArgumentError, match="operand 0 requires a gradient"):
        kernel(x)
    with pytest.raises(tw.ArgumentError, match="must name its parameters"):
        kernel.as_torch_op("other", backward=kernel)
    with pytest.raises(tw.ArgumentError, match="an operator's name"):
        kernel.as_torch_op("f(Tensor x)")


def test_einsum_returns_tensors_and_does_not_drop_gradients():
    a, b = torch.randn(4, 6, 5).bfloat16(), torch.randn(7, 6).bfloat16()
    torch.testing.assert_close(tw.einsum("bji,kj->bik", a, b), torch.einsum("bji,kj->bik", a, b))
    with pytest.raises(tw.ArgumentError, match="operand 1 requires a gradient"):
        tw.einsum("bji,kj", a, b.requires_grad_())
    with torch.no_grad():
        assert tw.einsum("ij->", b).shape == ()


def test_tensors_are_computed_on_the_threads_of_pytorch():
    script = """
import glob, torch, tilewright as tw
a = torch.randn(300, 300)
torch.testing.assert_close(tw.einsum("ij,jk", a, a), a @ a, atol=1e-3, rtol=0)
ours = lambda: sum(open(f).read() == "tilewright\\n" for f in glob.glob("/proc/self/task/*/comm"))
assert ours() == 0 or not torch.backends.openmp.is_available()
"""
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = {**os.environ, "PYTHONPATH": paths, "TILEWRIGHT_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
