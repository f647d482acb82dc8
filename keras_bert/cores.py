"""How much of the machine this process may use."""

import contextlib
import os

import threadpoolctl


def available_cores() -> int:
    """Respects CPU affinity, as `taskset` and job schedulers set it."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """For solvers that make many small calls. BLAS's threads spin at each, which on busy cores is very slow."""
    limits: contextlib.AbstractContextManager[object] = threadpoolctl.threadpool_limits(1)
    return limits
