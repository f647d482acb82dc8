"""The training step that every model shares.

Stock Keras 3 normalises the loss on each replica alone, and cannot accumulate gradients or run several steps per
execution under a strategy. Here an update is the same however the batch is divided among replicas and micro-batches.

A step that is given a token `budget` is compiled. Outside a TPU, XLA cannot hold the sums over replicas, so there
the step compiles the parts between them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.feeding import batches
from keras_bert.feeding.batches import Batch
from keras_bert.feeding.encoding import ONLY, Targets
from keras_bert.layers.packed import TokenBudget, with_budget
from keras_bert.text.packing import Inputs
from keras_bert.training import keras_optimizers, whole_batch, xla
from keras_bert.training.model_metrics import ModelMetrics

Gradients = list[tf.Tensor | None]
_PENALTY = "penalty of the regularizers"  # Among the outputs and their losses.


class _Work(NamedTuple):
    """A batch or a micro-batch. `output_gradients` are those of whole-batch losses, if already known."""

    inputs: Inputs
    targets: dict[str, Targets]
    output_gradients: dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Step:
    """Graph code for one replica's share of a batch, which `unpack` splits into inputs and targets, in `parts`."""

    model: keras.Model
    model_metrics: ModelMetrics
    unpack: Callable[[Batch], tuple[Inputs, dict[str, Targets]]]
    parts: int
    budget: TokenBudget | None

    def train(self, data: Batch) -> None:
        inputs, targets = self.unpack(batches.pad_rows(data, self.parts))
        counts = {name: tf.reduce_sum(target.weights) for name, target in targets.items()}
        counts = tf.distribute.get_replica_context().all_reduce("SUM", counts)
        variables = self.model.trainable_variables

        def summed_gradients(counts: dict[str, tf.Tensor], work: _Work) -> Gradients:
            return _accumulate(functools.partial(self._gradients, variables, counts), work, variables, self.parts)

        work = _Work(inputs, targets, self._output_gradients_in_advance(inputs, targets) if self.parts > 1 else {})
        gathers_outputs = self.parts == 1 and self.model_metrics.whole_batch  # Then only the model itself is compiled.
        gradients = xla.compiled(summed_gradients, None if gathers_outputs else self.budget)(counts, work)
        used = [index for index, gradient in enumerate(gradients) if gradient is not None]
        # If XLA fails, not even the count of updates moves.
        with tf.control_dependencies([gradients[index] for index in used[:1]]):
            self.model_metrics.token_count.update_state(tf.reduce_sum(tf.cast(inputs["input_mask"], tf.float32)))
            aligned = keras_optimizers.align_replicas([gradients[index] for index in used], self.model.optimizer)
            self.model.optimizer.apply(aligned, [variables[index] for index in used])

    def test(self, data: Batch) -> None:
        self._measure(_Work(*self.unpack(batches.pad_rows(data, 1)), output_gradients={}), training=False)

    def _outputs(self, inputs: Inputs, training: bool) -> dict[str, tf.Tensor]:
        def forward(inputs: Inputs) -> dict[str, tf.Tensor]:
            outputs = self.model(with_budget(inputs, self.budget), training=training)
            outputs = outputs if isinstance(outputs, dict) else {ONLY: outputs}
            if missing := [name for name in self.model_metrics.outputs if name not in outputs]:
                raise InputError(f"objectives() has {missing[0]!r}, but call() gives {', '.join(outputs)}.")
            penalty = sum((tf.cast(tf.reduce_sum(each), tf.float32) for each in self.model.losses), tf.zeros([]))
            # Without any mask that they carry, which Keras's losses would apply on top of the targets' weights.
            return {name: tf.identity(outputs[name]) for name in self.model_metrics.outputs} | {_PENALTY: penalty}

        return xla.compiled(forward, self.budget)(inputs)

    def _measure(self, work: _Work, training: bool) -> dict[str, tf.Tensor]:
        """Runs the model and returns each objective's summed loss, or a sum that has the same gradient."""
        outputs = self._outputs(work.inputs, training)
        sums = {_PENALTY: outputs[_PENALTY]}
        for name, metrics in self.model_metrics.outputs.items():
            if name in work.output_gradients:
                sums[name] = _weighted_sum(outputs[name], work.output_gradients[name])
            elif metrics.objective.whole_batch:
                sums[name] = _weighted_sum(
                    outputs[name], whole_batch.output_gradient(metrics, work.targets[name], outputs[name])
                )
            else:
                sums[name] = metrics.measure(work.targets[name], outputs[name])
        return sums

    def _output_gradients_in_advance(self, inputs: Inputs, targets: dict[str, Targets]) -> dict[str, tf.Tensor]:
        """A first pass over the micro-batches, with no gradients, for the losses that need all their outputs."""
        if not (whole := self.model_metrics.whole_batch):
            return {}

        def forward(part: Inputs) -> dict[str, tf.Tensor]:
            outputs = self._outputs(part, training=True)
            return {name: tf.cast(outputs[name], tf.float32) for name in whole}

        weights = {id(weight) for weight in self.model.weights}
        seeds = [(each, tf.identity(each)) for each in self.model.variables if id(each) not in weights]
        parts, types = batches.split_rows(inputs, self.parts), dict.fromkeys(whole, tf.float32)
        outputs = batches.join_rows(tf.map_fn(forward, parts, fn_output_signature=types, parallel_iterations=1))
        for seed, value in seeds:  # The second pass must draw the same dropout masks.
            seed.assign(value)
        return {
            name: whole_batch.output_gradient(metrics, targets[name], outputs[name]) for name, metrics in whole.items()
        }

    def _gradients(self, variables: list[keras.Variable], counts: dict[str, tf.Tensor], work: _Work) -> Gradients:
        """One micro-batch's share of the gradient. `counts` are the targets of the whole global batch."""
        with tf.GradientTape() as tape:
            sums = self._measure(work, training=True)
            loss = sum(
                metrics.weight * tf.math.divide_no_nan(sums[name], counts[name] + metrics.objective.epsilon)
                for name, metrics in self.model_metrics.outputs.items()
            )
            shares = self.model.distribute_strategy.num_replicas_in_sync * self.parts
            if unit := self.model.plan.score_unit:  # The usual loss is a squared error. Most others are distances.
                loss /= unit**2 if self.model_metrics.usual_labels else unit
            loss = self.model.optimizer.scale_loss(loss + sums[_PENALTY] / shares)
        return [None if each is None else tf.convert_to_tensor(each) for each in tape.gradient(loss, variables)]


def _weighted_sum(outputs: tf.Tensor, output_gradients: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(outputs, tf.float32) * tf.stop_gradient(tf.cast(output_gradients, tf.float32)))


def _accumulate(
    gradients_of: Callable[[_Work], Gradients], work: _Work, variables: list[keras.Variable], parts: int
) -> Gradients:
    """Sums the gradients of equal parts of a batch, with one part in memory at a time."""
    if parts == 1:
        return gradients_of(work)

    stacked = batches.split_rows(work, parts)
    unused: set[int] = set()

    def add_part(part: tf.Tensor, totals: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        gradients = gradients_of(tf.nest.map_structure(lambda column: tf.gather(column, part), stacked))
        unused.update(index for index, gradient in enumerate(gradients) if gradient is None)
        pairs = zip(totals, gradients, strict=True)
        return part + 1, [total if new is None else tf.ensure_shape(total + new, total.shape) for total, new in pairs]

    zeros = [tf.zeros(variable.shape, variable.dtype) for variable in variables]
    _, totals = tf.while_loop(lambda part, _: part < parts, add_part, (0, zeros), parallel_iterations=1)
    return [None if index in unused else total for index, total in enumerate(totals)]
