"""Each kernel runs as it is, and then with a fault planted by a macro."""

import numpy as np
import pytest
from probes import PRELUDE

import tilewright as tw
from tilewright import simulator

COPY = r"""asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;"
    :: "r"(shared(s + t)), "l"(in + t) : "memory");"""
COPIED = r"""asm volatile("cp.async.wait_group 0;" ::: "memory");"""
BULK = r"""
#define LOAD(bytes) asm volatile( \
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" \
    :: "r"(shared(s)), "l"(in), "r"(bytes), "r"(shared(bar)) : "memory")
#define STORE asm volatile( \
    "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512; cp.async.bulk.commit_group;" \
    :: "l"(out), "r"(shared(s)) : "memory")
#define STORED asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory")
#define READY if (t == 0) { init(bar, 1); init(bar + 1, 128); } __syncthreads()
#define SUMS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define FENCE float d[4] = {}; OK(asm volatile("wgmma.fence.sync.aligned;" ::: "memory"))
#define MULTIPLY asm volatile("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 " \
    "{%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1; wgmma.commit_group.sync.aligned;" \
    : SUMS : "r"(t), "l"(shared(s) >> 4 | 8ull << 16) : "memory")
#define MULTIPLIED asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory")
#define START float d[4] = {}; asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
"""
WRITTEN = "s[t] = in[t]; proxy_fence(); __syncthreads();"

# OK(x) is left out of the faulty kernel, and BAD(x) out of the sound one.
FAULTS = {
    "missing barrier": ("s[t] = in[t]; OK(__syncthreads()); out[t] = s[t & 31];", "race in shared"),
    "barrier before reuse": (
        f"{WRITTEN} out[t] = s[127 - t]; OK(__syncthreads()); s[t] = -1;",
        "race in shared",
    ),
    "write after a read": (
        "out[t] = in[t]; OK(__syncwarp()); in[t ^ 1] = -1;",
        "this write .* after the read",
    ),
    "missing __syncwarp": ("s[t] = in[t]; OK(__syncwarp()); out[t] = s[t ^ 1];", "race in shared"),
    "half a __syncwarp": (
        "s[t] = in[t]; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); out[t] = s[t ^ 1 BAD(^ 16)];",
        "race in shared",
    ),
    "two values in one place": ("out[0] = in[0 BAD(+ t)];", "race in global"),
    "blocks that race": (
        "if (t == 0) out[0 OK(+ blockIdx.x)] = blockIdx.x + 1;",
        r"by block \(0, 0, 0\)",
    ),
    "plain sum": ("OK(atomicAdd(out, 1)); BAD(out[0] += 1);", "race in global"),
    "blocks with no fence": (
        """if (t > 0) return; out[1 + blockIdx.x] = 5; OK(__threadfence());
        if (atomicAdd(out, 1) == 1) out[3] = out[1] + out[2];""",
        "race in global",
    ),
    "barrier in part of a warp": (
        "if (t < 48 OK(+ 80)) __syncthreads(); out[t] = 1;",
        "divergent barrier",
    ),
    "barrier in some warps": (
        "if (t < 64 OK(+ 64)) { s[t] = 1; __syncthreads(); out[t] = s[t ^ 1]; } __syncthreads();",
        "divergent barrier",
    ),
    "barrier in a ragged loop": (
        "for (int i = 0 BAD(+ t); i < 40 + in[0]; i += 32) __syncthreads(); __syncthreads();",
        "divergent barrier",
    ),
    "named barrier": (
        """s[t] = in[t]; asm volatile("bar.sync %0, 64;" :: "r"(1 + t / 64) : "memory");
        out[t] = s[t ^ 32 BAD(^ 64)];""",
        "race in shared|unwritten",
    ),
    "read of a thread that returned": (
        "if (t >= 40) return; s[t] = in[t]; __syncthreads(); out[t] = s[39 BAD(+ 1) - t];",
        "read of unwritten shared memory at byte 160",
    ),
    "unwritten value chosen": (
        """if (t < 64) s[t] = t; __syncthreads(); int x = ((volatile int*)s)[t];
        asm("{.reg .pred p; setp.lt.s32 p, %1, %2; selp.b32 %0, %0, 0, p;}"
          : "+r"(x) : "r"(t), "n"(64 BAD(+ 1)));
        out[t] = x + 1;""",
        r"thread \(64, 0, 0\).*unwritten shared memory",
    ),
    "vector load": (
        "int4 v = *(int4*)(in + 4 BAD(+ 1)); out[t] = v.x + v.y + v.z + v.w;",
        "misaligned read",
    ),
    "store past the end": (
        "out[t BAD(+ 1)] = 1;",
        r"thread \(127, 0, 0\), PTX line \d+: out-of-bounds write of 4 bytes at byte 512",
    ),
    "load before the start": ("out[t] = in[t BAD(- 1)];", "out-of-bounds read"),
    "shared past the end": (
        f"{WRITTEN} out[t] = s[t BAD(+ 1)];",
        "out-of-bounds read .* has 512 bytes",
    ),
    "local past the end": (
        "int a[9]; for (int i = 0; i < 9; ++i) a[i] = in[i]; out[t] = a[in[8 BAD(+ 1)]];",
        "out-of-bounds read .* local memory",
    ),
    "trap": ("if (t == 5 OK(+ 200)) __trap();", r"thread \(5, 0, 0\).*trapped"),
    "assertion": (
        'if (in[t] > 3 OK(+ 200)) __assertfail("too big", "f.cu", 7, "k", 1);',
        "f.cu:7: too big",
    ),
    "endless loop": ("while (*(volatile int*)in == 0 OK(+ 1));", "has not ended after 1000000"),
    "unknown instruction": ('BAD(asm volatile("pmevent 1;"));', "lacks the instruction `pmevent`"),
    "copy read early": (
        f"{COPY} OK({COPIED}); out[t] = s[t];",
        "after the end of the asynchronous write",
    ),
    "copy of another thread": (
        f"{COPY} {COPIED} OK(__syncthreads()); out[t] = s[t & 31];",
        "race in shared",
    ),
    "bulk load read early": (
        """READY; if (t == 0) { expect(bar, 512); LOAD(512); } __syncthreads();
        OK(wait(bar, 0)); out[t] = s[t];""",
        "a copy that signals an mbarrier",
    ),
    "too many bytes expected": (
        "READY; if (t == 0) { expect(bar, 512 BAD(+ 16)); LOAD(512); } wait(bar, 0);",
        "(?s)deadlock.*lacks 0 of 1 arrivals and 16 bytes",
    ),
    "stage refilled early": (
        """READY; for (int i = 0; i < 3; ++i) {
          if (t == 0) { OK(wait(bar + 1, ~i & 1)); expect(bar, 512); LOAD(512); }
          wait(bar, i & 1); out[t] += s[t]; arrive(bar + 1); }""",
        "race in shared|deadlock",
    ),
    "mbarrier not yet made": (
        "if (t == 0) init(bar, 128); OK(__syncthreads()); arrive(bar); wait(bar, 0);",
        "race in shared",
    ),
    "store with no fence": (
        "s[t] = t; OK(proxy_fence()); __syncthreads(); if (t == 0) { STORE; STORED; }",
        "missing fence.proxy.async",
    ),
    "source overwritten": (
        f"{WRITTEN} if (t == 0) {{ STORE; OK(STORED); }} __syncthreads(); s[t] = -1; STORED;",
        "asynchronous read .* a bulk store",
    ),
    "block ends during a store": (
        f"{WRITTEN} if (t == 0) {{ STORE; OK(STORED); }}",
        "block ends before",
    ),
    "product with no proxy fence": (
        "s[t] = t; OK(proxy_fence()); __syncthreads(); START; MULTIPLY; MULTIPLIED;",
        "missing fence.proxy.async",
    ),
    "product with no wgmma.fence": (
        f"{WRITTEN} FENCE; MULTIPLY; MULTIPLIED;",
        "missing wgmma.fence",
    ),
    "sums read early": (
        f"{WRITTEN} START; MULTIPLY; OK(MULTIPLIED); out[t] = d[0];",
        "read before wgmma.wait_group",
    ),
    "operand overwritten": (
        f"{WRITTEN} START; MULTIPLY; OK(MULTIPLIED); __syncthreads(); s[t] = -1; MULTIPLIED;",
        "asynchronous read .* a wgmma",
    ),
    "block of a cluster ends early": (
        """s[t] = t; cluster_sync(); asm volatile("ld.shared::cluster.u32 %0, [%1];"
          : "=r"(out[t]) : "r"(remote(s + t, blockIdx.x ^ 1))); OK(cluster_sync());""",
        "block may end before|block that has ended",
    ),
}


def run(body, faulty):
    sound, planted = ("", "__VA_ARGS__") if faulty else ("__VA_ARGS__", "")
    cluster = "__cluster_dims__(2, 1, 1)" if "cluster_sync" in body else ""
    program = simulator.Program(
        f"""{PRELUDE}{BULK}
        #define OK(...) {sound}
        #define BAD(...) {planted}
        KERNEL {cluster} k(int* out, int* in) {{
          __shared__ __align__(128) int s[128];
          __shared__ u64 bar[2];
          const int t = threadIdx.x;
          {body}
        }}"""
    )
    arrays = np.zeros(128, "int32"), np.arange(128, dtype="int32")
    blocks = 2 if "blockIdx" in body else 1
    program.launch("k", *arrays, grid=blocks, block=128, instruction_limit=10**6)


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_reported(name):
    body, message = FAULTS[name]
    run(body, faulty=False)
    with pytest.raises(tw.RunError, match=message):
        run(body, faulty=True)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"block": 512}, "launch bounds"),
        ({"grid": (1, 65536)}, "beyond the device's limit"),
        ({"grid": 0}, "is zero"),
        ({"shared_bytes": 228 << 10}, "less shared memory"),
    ],
)
def test_a_launch_that_a_device_refuses_is_refused(launch, message):
    program = simulator.Program('extern "C" __global__ void __launch_bounds__(256) k() {}')
    with pytest.raises(tw.RunError, match=message):
        program.launch("k", **launch)


def test_wrong_arguments_are_refused():
    program = simulator.Program('extern "C" __global__ void k(int n) {}')
    for arguments, message in [((), "takes 1"), ((np.int64(1),), "has 8 bytes"), ((1,), "NumPy")]:
        with pytest.raises(tw.ArgumentError, match=message):
            program.launch("k", *arguments)


def test_text_that_is_cut_short_is_refused():
    ptx = simulator.Program('extern "C" __global__ void k(float* x) { x[1] = x[0] + 1; }').ptx
    for end in range(ptx.index(".entry") + 1, ptx.rindex("}")):
        with pytest.raises(tw.RunError, match="PTX line"):
            simulator.Program(ptx=ptx[:end])
