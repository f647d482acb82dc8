"""From `--dtype` to a Keras dtype policy."""

import os
import pathlib

import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.training import devices

DTYPES = ("float32", "bfloat16", "float16", "auto")


def bfloat16_is_faster(strategy: tf.distribute.Strategy | None = None) -> bool:
    """Without instructions for it, bfloat16 is emulated and slower than float32."""
    strategy = strategy or tf.distribute.get_strategy()
    if devices.is_tpu(strategy):
        return True
    if devices.gpus_of(strategy):
        return devices.gpu_generation(strategy) >= 8
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and bool({"avx512_bf16", "amx_bf16"} & _cpu_flags())


def _cpu_flags() -> set[str]:
    path = pathlib.Path("/proc/cpuinfo")
    return set(path.read_text().split()) if path.exists() else set()


def policy_for(dtype: str | None, training: bool, strategy: tf.distribute.Strategy | None = None) -> str:
    """Training keeps float32 weights. Inference in bfloat16 holds them in bfloat16, so that no step casts them.

    With no `dtype`, training on an accelerator is as with "auto", and all other work is in float32.
    """
    strategy = strategy or tf.distribute.get_strategy()
    if dtype is None:
        dtype = "auto" if training and devices.has_accelerator(strategy) else "float32"
    name = dtype.removeprefix("mixed_")
    if name not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, but is {dtype!r}.")
    if name == "float16" and devices.is_tpu(strategy):
        raise InputError("TPUs have no float16. Use --dtype=bfloat16.")
    if name == "auto":
        name = "bfloat16" if bfloat16_is_faster(strategy) else "float32"
    return f"mixed_{name}" if name == "float16" or (name == "bfloat16" and training) else name
