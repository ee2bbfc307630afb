"""The steps that finish a candidate. docs/tuning.md says what each does."""

from tilewright import _core
from tilewright._core import Schedule
from tilewright.meta_schedule._part import Part, wrap


class Postproc(Part):
    """To write one, subclass this and define `apply`."""

    def apply(self, sch: Schedule) -> bool:
        """Edits `sch`, and says whether the candidate is kept."""
        return self._own_native().apply(sch, self._target)

    @staticmethod
    def create(kind: str) -> list["Postproc"]:
        """The defaults for "llvm", "vnni", "avx512", "cuda" or "cuda-tensorcore"."""
        return [wrap(postproc, globals()) for postproc in _core.default_space(kind).postprocs]


PyPostproc = Postproc


class DisallowDynamicLoop(Postproc):
    def __init__(self) -> None:
        self._native = _core.disallow_dynamic_loop()


class RewriteCooperativeFetch(Postproc):
    def __init__(self) -> None:
        self._native = _core.rewrite_cooperative_fetch()


class RewriteUnboundBlock(Postproc):
    def __init__(self, max_threadblocks: int = 256) -> None:
        self._native = _core.rewrite_unbound_block(max_threadblocks)


class RewriteParallelVectorizeUnroll(Postproc):
    def __init__(self) -> None:
        self._native = _core.rewrite_parallel_vectorize_unroll()


class RewriteReductionBlock(Postproc):
    def __init__(self) -> None:
        self._native = _core.rewrite_reduction_block()


class RewriteTensorize(Postproc):
    def __init__(self, vectorize_init_loop: bool = False) -> None:
        self._native = _core.rewrite_tensorize(vectorize_init_loop)


class RewriteLayout(Postproc):
    def __init__(self) -> None:
        self._native = _core.rewrite_layout()


class VerifyGPUCode(Postproc):
    def __init__(self) -> None:
        self._native = _core.verify_gpu_code()
