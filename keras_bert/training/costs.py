"""Estimates of what XLA costs and saves. They follow from the model and the kind of device, never from a clock, so a
job makes the same choices every time.

The figures for a GPU fit BERT-base on an H100. Older GPUs are scaled by their makers' peak rates.
"""

import dataclasses

import keras
import tensorflow as tf

from keras_bert.config.bert_config import BertConfig
from keras_bert.feeding.buckets import Shape
from keras_bert.training import devices

_CPU_RATE, _TPU_RATE = 1e11, 1e14  # Floating-point operations a second.
_GPU_RATES = {9: 3e14, 8: 1e14, 0: 2.5e13}  # In 16 bits, from each compute capability on.
_ATTENTION_FACTOR = 7  # Attention waits on memory, so its operations take longer than those of dense layers.
_UNCOMPILED_FACTOR = 4.4  # The time of TensorFlow's kernels over that of XLA's, on a GPU.
_LAUNCH_SECONDS, _UNCOMPILED_LAUNCH_SECONDS = 0.0008, 0.0045  # The host's least time for each block, in training.
_COMPILE_SECONDS, _COMPILE_SECONDS_PER_BLOCK = 5.0, 2.5


@dataclasses.dataclass(frozen=True)
class Costs:
    """Of a training step, or of a forward pass alone."""

    config: BertConfig
    rate: float
    training: bool

    @classmethod
    def of(cls, model: keras.Model, training: bool) -> "Costs":
        strategy: tf.distribute.Strategy = model.distribute_strategy
        rate = _TPU_RATE if devices.is_tpu(strategy) else _CPU_RATE
        if devices.has_accelerator(strategy) and not devices.is_tpu(strategy):
            generation = devices.gpu_generation(strategy)
            rate = next(rate for first, rate in _GPU_RATES.items() if generation >= first)
            rate /= 2 if model.compute_dtype == "float32" else 1
        return cls(model.config, rate, training)

    @property
    def compile_seconds(self) -> float:
        whole_step = _COMPILE_SECONDS + _COMPILE_SECONDS_PER_BLOCK * self.config.num_hidden_layers
        return whole_step if self.training else whole_step / 3

    def _kernel_seconds(self, shape: Shape) -> float:
        hidden = self.config.hidden_size
        dense = shape.slots * (8 * hidden**2 + 4 * hidden * self.config.intermediate_size)
        attention = 4 * shape.rows * shape.width**2 * hidden * _ATTENTION_FACTOR
        return (dense + attention) * self.config.num_hidden_layers * (3 if self.training else 1) / self.rate

    def step_seconds(self, shape: Shape) -> float:
        """Compiled."""
        return max(self._kernel_seconds(shape), _LAUNCH_SECONDS * self.config.num_hidden_layers * self.training)

    def seconds_saved(self, shape: Shape) -> float:
        """By compiling, in one step on an accelerator."""
        launching = _UNCOMPILED_LAUNCH_SECONDS * self.config.num_hidden_layers * self.training
        return max(_UNCOMPILED_FACTOR * self._kernel_seconds(shape), launching) - self.step_seconds(shape)
