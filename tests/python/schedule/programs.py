"""Small programs to schedule, as text that TVM also reads."""

import re
import textwrap


def stage(name, extents, body, init=None, kinds=None, where=None):
    """A block under a plain nest. `extents` maps each loop, such as "i", to the extent of `vi`."""
    loops = ", ".join(extents)
    kinds = kinds or "".join("R" if init and loop[0] in "kr" else "S" for loop in extents)
    axes = ", ".join("v" + loop for loop in extents)
    lines = [f'{axes} = T.axis.remap("{kinds}", [{loops}])']
    if where:
        lines.append(f"T.where({where})")
    if init:
        lines += ["with T.init():", textwrap.indent(init, "    ")]
    inside = textwrap.indent("\n".join([*lines, body]), " " * 8)
    grid = ", ".join(map(str, extents.values()))
    return f'for {loops} in T.grid({grid}):\n    with T.sblock("{name}"):\n{inside}'


def program(parameters, temporaries, *statements):
    """Buffers are written as in "A[4,n] B[4]:int32", and hold float32 by default."""

    def buffers(text):
        for name, shape, dtype in re.findall(r"(\w+)\[(.*?)\](?::(\w+))?", text):
            yield name, f'({shape + "," if shape else ""}), "{dtype or "float32"}"'

    lines = [f"{symbol} = T.int32()" for symbol in "mn" if re.search(rf"\b{symbol}\b", parameters)]
    lines += [f"{name} = T.match_buffer(p{name}, {rest})" for name, rest in buffers(parameters)]
    lines += [f"{name} = T.sblock_alloc_buffer({rest})" for name, rest in buffers(temporaries)]
    lines += [textwrap.dedent(statement).strip() for statement in statements]
    handles = ", ".join(f"p{name}: T.handle" for name, _ in buffers(parameters))
    body = textwrap.indent("\n".join(lines), "    ")
    return f"@T.prim_func(s_tir=True)\ndef main({handles}):\n{body}\n"


def chain(m=12, n=10):
    grid = {"i": m, "j": n}
    return program(
        f"A[{m},{n}] D[{m},{n}]",
        f"B[{m},{n}] C[{m},{n}]",
        stage("B", grid, "B[vi, vj] = A[vi, vj] * 2.0"),
        stage("C", grid, "C[vi, vj] = B[vi, vj] + 1.0"),
        stage("D", grid, "D[vi, vj] = C[vi, vj] * A[vi, vj]"),
    )


def product(m, n, k):
    update = "C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]"
    return stage("C", {"i": m, "j": n, "k": k}, update, "C[vi, vj] = 0.0")


def matmul(m=8, n=12, k=16):
    return program(f"A[{m},{k}] B[{k},{n}] C[{m},{n}]", "", product(m, n, k))


def dense(m=8, n=12, k=16, epilogue="C[vi, vj] + bias[vj]"):
    """A matmul, an epilogue D and a ReLU E."""
    return program(
        f"A[{m},{k}] B[{k},{n}] bias[{n}] E[{m},{n}]",
        f"C[{m},{n}] D[{m},{n}]",
        product(m, n, k),
        stage("D", {"i": m, "j": n}, f"D[vi, vj] = {epilogue}"),
        stage("E", {"i": m, "j": n}, "E[vi, vj] = T.max(D[vi, vj], 0.0)"),
    )


def row_sum(m=6, n=20, init="0.0", update="B[vi] + A[vi, vk]"):
    total = stage("B", {"i": m, "k": n}, f"B[vi] = {update}", f"B[vi] = {init}")
    return program(f"A[{m},{n}] B[{m}]", "", total)


def pair(producer, consumer, a, b, c):
    """Two stages B and C over axes i and j. `a`, `b` and `c` are the shapes."""
    shapes = [",".join(map(str, shape)) for shape in (a, b, c)]
    grids = [dict(zip("ijl", shape, strict=False)) for shape in (b, c)]
    return program(
        f"A[{shapes[0]}] C[{shapes[2]}]",
        f"B[{shapes[1]}]",
        stage("B", grids[0], producer),
        stage("C", grids[1], consumer),
    )


CHAIN = chain()
MATMUL = matmul()
DENSE = dense()
ROW_SUM = row_sum()
STENCIL = pair("B[vi] = A[vi] * 2.0", "C[vi] = B[vi] + B[vi + 1] + B[vi + 2]", [14], [14], [12])
FLATTEN = pair("B[vi, vj] = A[vi, vj] + 1.0", "C[vi] = B[vi // 4, vi % 4]", [6, 4], [6, 4], [24])
UNFLATTEN = pair("B[vi] = A[vi] + 1.0", "C[vi, vj] = B[vi * 4 + vj]", [24], [24], [6, 4])
CROP = pair("B[vi, vj] = A[vi, vj] * 2.0", "C[vi, vj] = B[vi, vj] + 1.0", [8, 8], [8, 8], [7, 7])
TRANSPOSE = pair("B[vi, vj] = A[vi, vj] * 2.0", "C[vi, vj] = B[vj, vi]", [8, 6], [8, 6], [6, 8])
CORNER = pair(
    "B[vi, vj] = A[vi, vj] * 2.0",
    "C[vi, vj] = T.if_then_else(vi < 4 and vj < 4, B[vi, vj], 0.0)",
    [4, 4],
    [4, 4],
    [8, 8],
)
PAD = "T.if_then_else(1 <= vi and vi < 13 and 1 <= vj and vj < 13, A[vi - 1, vj - 1], 0.0)"
CONV = program(
    "A[12,12] W[3,3] C[12,12]",
    "P[14,14]",
    stage("P", {"i": 14, "j": 14}, f"P[vi, vj] = {PAD}"),
    stage(
        "C",
        {"i": 12, "j": 12, "r": 3, "k": 3},
        "C[vi, vj] = C[vi, vj] + P[vi + vr, vj + vk] * W[vr, vk]",
        "C[vi, vj] = 0.0",
    ),
)
POOL = program(
    "A[16] C[8]",
    "B[16]",
    stage("B", {"i": 16}, "B[vi] = A[vi] * 2.0"),
    stage("C", {"i": 8, "k": 2}, "C[vi] = T.max(C[vi], B[vi * 2 + vk])", "C[vi] = -1e30"),
)
FORK = program(
    "A[8,8] C[8,8] D[8,8]",
    "B[8,8]",
    stage("B", {"i": 8, "j": 8}, "B[vi, vj] = A[vi, vj] * 2.0"),
    stage("C", {"i": 8, "j": 8}, "C[vi, vj] = B[vi, vj] + 1.0"),
    stage("D", {"i": 8, "j": 8}, "D[vi, vj] = B[vi, vj] + 2.0"),
)
NORMALISE = program(
    "A[4,8] D[4,8]",
    "B[4,8] S[4]",
    stage("B", {"i": 4, "j": 8}, "B[vi, vj] = A[vi, vj] * A[vi, vj]"),
    stage("S", {"i": 4, "k": 8}, "S[vi] = S[vi] + B[vi, vk]", "S[vi] = 0.0"),
    stage("D", {"i": 4, "j": 8}, "D[vi, vj] = B[vi, vj] - S[vi]"),
)
SCALAR_SUM = program(
    "A[30] B[1]", "", stage("B", {"i": 1, "k": 30}, "B[vi] = B[vi] + A[vk]", "B[vi] = 0.0")
)
ARGMAX = program(
    "A[4,12] I[4]:int32 M[4]",
    "",
    stage(
        "argmax",
        {"i": 4, "k": 12},
        "index: T.let[T.int32] = T.Select(M[vi] >= A[vi, vk], I[vi], vk)\n"
        "value: T.let[T.float32] = T.Select(M[vi] >= A[vi, vk], M[vi], A[vi, vk])\n"
        "I[vi] = index\n"
        "M[vi] = value",
        'I[vi] = -1\nM[vi] = T.min_value("float32")',
    ),
)
WAVE = program("A[7,7]", "", stage("A", {"i": 6, "j": 6}, "A[vi + 1, vj] = A[vi, vj + 1] + 1.0"))
IN_PLACE = program("A[8,8]", "", stage("A", {"i": 8, "j": 8}, "A[vi, vj] = A[vi, vj] * 2.0"))
SWAP = program(
    "A[8] C[8]",
    "B[8]",
    stage("B", {"i": 8}, "B[vi] = A[vi] * 2.0"),
    stage("A", {"i": 8}, "A[vi] = 1.0"),
    stage("C", {"i": 8}, "C[vi] = B[vi] + 1.0"),
)
PREFIX_SUM = program(
    "A[8] D[8]",
    "S[1] C[8]",
    """
    for k in range(8):
        with T.sblock("S"):
            vk = T.axis.reduce(8, k)
            with T.init():
                S[0] = 0.0
            S[0] = S[0] + A[vk]
        with T.sblock("C"):
            vi = T.axis.spatial(8, k)
            C[vi] = S[0]
    """,
    stage("D", {"i": 8}, "D[vi] = C[vi] * 2.0"),
)
