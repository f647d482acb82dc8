"""Running a step function on every replica, in place of Keras's own loop, which crashes under some strategies."""

from collections.abc import Callable

import keras
import tensorflow as tf

from keras_bert.layers.gradients import gradients_owned_by_graph
from keras_bert.training.batches import Batch
from keras_bert.training.predictor import any_size

Logs = dict[str, tf.Tensor]


class StepRunner:
    """What `fit` and `evaluate` call: runs `steps_per_execution` steps on every replica, and returns the logs."""

    def __init__(self, model: keras.Model, step: Callable[[Batch], None]) -> None:
        self._model = model
        self._step = tf.function(step, jit_compile=True, autograph=False) if model.jit_compile else step
        self._traces: list[tuple[object, Callable[[Batch], Logs]]] = []
        self._loop = self._run_steps if model.run_eagerly else tf.function(self._run_steps, autograph=False)
        self.expect(None)

    def expect(self, steps_in_epoch: int | None) -> None:
        """Says how many steps each coming epoch has, if that is known. Only then can several run in one graph."""
        self._steps_in_epoch, self._steps_done = steps_in_epoch, 0

    def __call__(self, iterator: tf.data.Iterator) -> Logs:
        steps = self._model.steps_per_execution
        if self._steps_in_epoch:
            steps = min(steps, self._steps_in_epoch - self._steps_done % self._steps_in_epoch)  # Never past the end.
            self._steps_done += steps
            if steps > 1:
                return self._loop(iterator, tf.constant(steps))
        # The data may end at any step, which only Python can learn without aborting the collectives.
        logs = self._run_traced(next(iterator), iterator.element_spec)
        for _, data in zip(range(steps - 1), iterator, strict=False):
            logs = self._run_traced(data, iterator.element_spec)
        return logs

    def run_batch(self, data: Batch) -> Logs:
        """One step on a batch that every replica gets whole."""
        return self._run_traced(data, tf.nest.map_structure(any_size, data))

    def _run_traced(self, data: Batch, spec: object) -> Logs:
        """Traces once for a dataset's element type, however the lengths of its batches vary."""
        if self._model.run_eagerly:
            return self._run_one(data)
        trace = next((trace for known, trace in self._traces if known == spec), None)
        if trace is None:
            trace = tf.function(self._run_one, input_signature=[spec], autograph=False)
            self._traces.append((spec, trace))
        return trace(data)

    def _on_replicas(self, data: Batch) -> None:
        with gradients_owned_by_graph():  # Recomputing and summing over replicas register some too.
            self._model.distribute_strategy.run(self._step, args=(data,))

    def _run_one(self, data: Batch) -> Logs:
        self._on_replicas(data)
        return dict(self._model.get_metrics_result())

    def _run_steps(self, iterator: tf.data.Iterator, steps: tf.Tensor) -> Logs:
        def run_step(done: tf.Tensor) -> list[tf.Tensor]:
            self._on_replicas(next(iterator))
            return [done + 1]

        tf.while_loop(lambda done: done < steps, run_step, [0], parallel_iterations=1)
        return dict(self._model.get_metrics_result())
