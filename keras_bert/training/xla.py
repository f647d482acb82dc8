"""Whether a model's steps are compiled with XLA, and what happens if they cannot be."""

import functools
import logging
import re
from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from keras_bert.errors import InputError, cause_in
from keras_bert.internals import in_xla
from keras_bert.layers.packed import TokenBudget
from keras_bert.training import devices

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Compilation:
    """What `jit_compile` was given, and whether it is on. "auto" is on for a GPU or TPU, until XLA fails.

    Where it is on and `is_optional`, a job still runs uncompiled if it ends sooner that way.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.request("auto")

    def request(self, requested: bool | str) -> None:
        if requested not in (True, False, "auto"):
            raise InputError(f'jit_compile must be True, False or "auto", but is {requested!r}.')
        on_tpu = devices.is_tpu(self._strategy)
        if on_tpu and not requested:
            logger.warning("jit_compile cannot be turned off on a TPU, which runs only compiled steps.")
        self.requested = requested
        self.is_on = on_tpu or (devices.has_accelerator(self._strategy) if requested == "auto" else bool(requested))
        self.is_optional = requested == "auto" and not on_tpu

    def attempt(self, compiled: Callable[[], T], uncompiled: Callable[[], T]) -> T:
        """XLA compiles a graph when it first runs. A step that fails then has updated no weight."""
        try:
            return compiled() if self.is_on else uncompiled()
        except tf.errors.OpError as error:
            if not (self.is_on and self.is_optional) or not _is_from_the_compiler(error):
                raise
            logger.warning("XLA cannot compile this model, so it runs uncompiled: %s", _reason(error))
        self.is_on = False
        return uncompiled()


def _is_from_the_compiler(error: tf.errors.OpError) -> bool:
    """The last two are parts of CUDA that only XLA needs."""
    is_named = re.search("XLA_[CG]PU_JIT|XLA compil|tf2xla|libdevice|ptxas", error.message)
    return bool(is_named) and not isinstance(error, tf.errors.ResourceExhaustedError)


def _reason(error: tf.errors.OpError) -> str:
    if unsupported := re.search(r"unsupported operations.*?_JIT: (\w+)", error.message, re.DOTALL):
        return f"it has no kernel for {unsupported[1]}."
    return cause_in(error.message)


def compiled(function: Callable[..., T], budget: TokenBudget | None) -> Callable[..., T]:
    """The function as one XLA program if its batch has a token `budget`, unless it is called from within one."""
    if budget is None or in_xla():
        return function
    return tf.function(functools.partial(function), jit_compile=True, autograph=False)  # A partial is never "retraced".
