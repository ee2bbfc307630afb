"""A SwiGLU gate and its gradient as one PyTorch operator, inside a model that is compiled."""

import torch

import tilewright as tw
from tilewright.script import tir as T

WIDTH, HIDDEN = 256, 1024


@T.prim_func
def gate(x: T.handle, y: T.handle):
    n = T.int32()
    X = T.match_buffer(x, (n, 2 * HIDDEN), "float32")
    Y = T.match_buffer(y, (n, HIDDEN), "float32")
    for i, j in T.grid(n, HIDDEN):
        Y[i, j] = X[i, j] * T.sigmoid(X[i, j]) * X[i, HIDDEN + j]


# By their names, it takes the input `X` and the gradient of `Y`, and gives the gradient of `X`.
@T.prim_func
def gate_gradient(x: T.handle, dy: T.handle, dx: T.handle):
    n = T.int32()
    X = T.match_buffer(x, (n, 2 * HIDDEN), "float32")
    dY = T.match_buffer(dy, (n, HIDDEN), "float32")
    dX = T.match_buffer(dx, (n, 2 * HIDDEN), "float32")
    for i, j in T.grid(n, HIDDEN):
        s = T.sigmoid(X[i, j])
        dX[i, j] = dY[i, j] * X[i, HIDDEN + j] * s * (1 + X[i, j] * (1 - s))
        dX[i, HIDDEN + j] = dY[i, j] * X[i, j] * s


fused_gate = tw.compile(gate).as_torch_op("swiglu", backward=tw.compile(gate_gradient))


def plain_gate(x):
    return torch.nn.functional.silu(x[:, :HIDDEN]) * x[:, HIDDEN:]


class Block(torch.nn.Module):
    def __init__(self, gate):
        super().__init__()
        torch.manual_seed(0)
        self.gate = gate
        self.up, self.down = torch.nn.Linear(WIDTH, 2 * HIDDEN), torch.nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        return x + self.down(self.gate(self.up(x)))


def gradients(model, tokens):
    return torch.autograd.grad(model(tokens).square().mean(), list(model.parameters()))


ours, theirs, tokens = Block(fused_gate), Block(plain_gate), torch.randn(512, WIDTH)
for model in (ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
    torch.testing.assert_close(gradients(model, tokens), gradients(theirs, tokens))
print(fused_gate, "is right")
