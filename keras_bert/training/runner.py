"""Running a step function on every replica, in place of Keras's own loop, which crashes under some strategies."""

import collections
import functools
import itertools
import logging
import math
import statistics
import sys
from collections.abc import Callable, Hashable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert.feeding import ids, shaping
from keras_bert.feeding.batches import Batch, any_size
from keras_bert.feeding.buckets import Buckets, Shape
from keras_bert.internals import gradients_owned_by_graph
from keras_bert.layers.graph_kind import for_this_process
from keras_bert.layers.packed import TokenBudget
from keras_bert.training import xla
from keras_bert.training.costs import Costs
from keras_bert.training.strategy import from_all_workers

logger = logging.getLogger(__name__)

Logs = dict[str, tf.Tensor]

_MOST_ROWS_AHEAD, _MOST_POSITIONS_AHEAD = 1 << 15, 1 << 24  # A few seconds of reading, and 200 MB.
_STEPS_BETWEEN_PLANS = 128  # In a job of unknown length.


class _HostBatch(NamedTuple):
    """A batch as it was read, its local replicas' shares as arrays, and the shape that it needs on any worker."""

    data: Batch
    shares: list[Batch]
    need: Shape


class StepRunner:
    """What `fit` and `evaluate` call: runs `steps_per_execution` steps on every replica, and returns the logs.

    Uncompiled, one graph serves batches of any shape. Compiled, there is a graph for each shape bucket, and the first
    batches are read ahead to choose those. A batch is read and padded on the CPU, and the logs stay on the device.
    A GPU runs a step after the call has returned, so the next batch is prepared meanwhile.
    """

    def __init__(self, model: keras.Model, compilation: xla.Compilation, training: bool) -> None:
        self._model, self._strategy, self._compilation = model, model.distribute_strategy, compilation
        self._step = model.train_step if training else model.test_step
        self._parts = model.gradient_accumulation_steps if training else 1
        # Otherwise the step compiles what it can by itself.
        self._is_one_program = self._strategy.num_replicas_in_sync == 1 and model.model_metrics.has_static_shapes
        self._traces: list[tuple[object, Callable[[Batch], Logs]]] = []
        self._programs: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}
        self._loop = self._run_steps if model.run_eagerly else tf.function(self._run_steps, autograph=False)
        self._costs = Costs.of(model, training)
        self.buckets = Buckets(self._costs.step_seconds, self._costs.compile_seconds)
        self._keeps_buckets, self._is_worth_compiling = False, not compilation.is_optional
        self._lengths: set[int] = set()
        self._recent: list[Shape] = []
        self._steps_unplanned = 0
        self.expect(None)

    @property
    def is_compiled(self) -> bool:
        return self._compilation.is_on and self._is_worth_compiling

    def expect(self, steps_in_epoch: int | None, at_most: int | None = None, total: int | None = None) -> None:
        """Announces new data, with the steps of each epoch if it is known to last for them, and else any limit.

        Only with the first can several steps run in one graph. No batch past either is read ahead. Training stops after
        `total` steps, which may be within an epoch.
        """
        self._steps_in_epoch, self._steps_done = steps_in_epoch, 0
        self._epoch_limit, self._total = steps_in_epoch or at_most, total
        self._needs_plan = self._compilation.is_on and not self._keeps_buckets
        self._ahead: collections.deque[_HostBatch] = collections.deque()

    def keep_buckets(self, shapes: list[Shape]) -> None:
        """Dropout's masks and rounding depend on the shapes, so a run resumes exactly only with its own."""
        self.buckets.shapes, self._keeps_buckets, self._is_worth_compiling = shapes, True, True

    def __call__(self, iterator: tf.data.Iterator) -> Logs:
        if self._needs_plan:
            self._plan(iterator)
        steps = self._model.steps_per_execution
        if self._steps_in_epoch:
            left_in_epoch = self._steps_in_epoch - self._steps_done % self._steps_in_epoch
            steps = min(steps, left_in_epoch, (self._total or sys.maxsize) - self._steps_done)
            self._steps_done += steps
            if self._steps_done == self._total and steps < left_in_epoch:
                self._model.stop_training = True
            if steps > 1 and not self.is_compiled and not self._ahead:
                return self._loop(iterator, tf.constant(steps))
        # The data may end at any step, which only Python can learn without aborting the collectives.
        logs = self._run_next(iterator)
        try:
            for _ in range(steps - 1):
                logs = self._run_next(iterator)
        except StopIteration:
            pass
        return logs

    def run_batch(self, data: Batch) -> Logs:
        """One step on a batch that every replica gets whole. More are likely to follow, so it is worth compiling."""
        self._is_worth_compiling = True
        return self._run(data, tf.nest.map_structure(any_size, data))

    def _plan(self, iterator: tf.data.Iterator) -> None:
        """Reads ahead, and chooses whether to compile and for which shapes."""
        self._needs_plan, most = False, self._epoch_limit or _STEPS_BETWEEN_PLANS
        rows = positions = 0
        with tf.device("CPU"):
            for data in itertools.islice(iterator, most):
                self._ahead.append(batch := self._on_host(data))
                rows += batch.need.rows * self._parts * len(batch.shares)
                positions += sum(shaping.mask_of(share).size for share in batch.shares)
                is_full = rows >= _MOST_ROWS_AHEAD or positions >= _MOST_POSITIONS_AHEAD
                if from_all_workers(self._strategy, np.array([is_full])).any():
                    break
            else:
                self._epoch_limit = len(self._ahead) if len(self._ahead) < most else self._epoch_limit
        if not (sample := [batch.need for batch in self._ahead]):
            return
        passes = (self._total or self._epoch_limit or math.inf) * self._parts
        saved = passes * statistics.fmean(map(self._costs.seconds_saved, sample))
        self._is_worth_compiling |= saved > self._costs.compile_seconds
        if self._is_worth_compiling:
            steps = len(sample) if math.isinf(passes) else int(passes)
            self.buckets.plan(sample, steps, has_every_row=len(sample) == self._epoch_limit)
        elif self._costs.training:
            logger.info("This job ends sooner without XLA, so it runs uncompiled.")

    def _on_host(self, data: Batch) -> _HostBatch:
        shares = [_as_arrays(share) for share in self._strategy.experimental_local_results(data)]
        self._lengths.update(shaping.mask_of(share).shape[-1] for share in shares)
        needs = from_all_workers(self._strategy, np.array(shaping.needed_shape(shares, self._parts)))
        return _HostBatch(data, shares, Shape.covering(needs))

    def _run_next(self, iterator: tf.data.Iterator) -> Logs:
        if self._ahead:
            batch = self._ahead.popleft()
            return self._run(batch.data, iterator.element_spec, batch)
        with tf.device("CPU"):
            data = next(iterator)
        return self._run(data, iterator.element_spec)

    def _run(self, data: Batch, spec: object, batch: _HostBatch | None = None) -> Logs:
        if not self.is_compiled:
            return self._run_uncompiled(data, spec)
        with tf.device("CPU"):
            batch = batch or self._on_host(data)
            shape, lengths_vary = self._shape_for(batch.need), len(self._lengths) > 1
            shares, budget = shaping.padded(batch.shares, shape, self._parts, self._model.encoding(), lengths_vary)
            tensors = [tf.constant(column) for column in tf.nest.flatten(shares)]
        key = budget, *((path, column.shape, column.dtype) for path, column in keras.tree.flatten_with_path(shares))
        if key in self._programs:
            return self._programs[key](*tensors)

        logger.info("Compiling for %d token slots, in rows of up to %d.", budget.slots, budget.width)
        outline = tf.nest.map_structure(lambda _: None, shares)
        program = tf.function(functools.partial(self._run_padded, budget, outline), autograph=False)
        self._programs[key] = program.get_concrete_function(*tensors)
        return self._compilation.attempt(
            lambda: self._programs[key](*tensors), lambda: self._run_uncompiled(data, spec)
        )

    def _shape_for(self, need: Shape) -> Shape:
        """A job of unknown length is taken to last as long again as it has so far."""
        if not self._epoch_limit:
            self._recent.append(need)
            if len(self._recent) == _STEPS_BETWEEN_PLANS or not self.buckets.shapes:
                self._steps_unplanned += len(self._recent) * self._parts
                self.buckets.plan(self._recent, self._steps_unplanned)
                self._recent = []
        return self.buckets.shape_for(need)

    def _run_padded(self, budget: TokenBudget, outline: list[Batch], *tensors: tf.Tensor) -> Logs:
        shares = tf.nest.pack_sequence_as(outline, tensors)
        data = self._strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group % len(shares)]
        )
        return self._run_one(budget, data)

    def _run_uncompiled(self, data: Batch, spec: object) -> Logs:
        """Traces once for a dataset's element type, however the lengths of its batches vary."""
        if self._model.run_eagerly:
            return self._run_one(None, data)
        trace = next((trace for known, trace in self._traces if known == spec), None)
        if trace is None:
            trace = tf.function(functools.partial(self._run_one, None), input_signature=[spec], autograph=False)
            self._traces.append((spec, trace))
        return trace(data)

    def _on_replicas(self, data: Batch, budget: TokenBudget | None = None) -> None:
        def step(share: Batch) -> None:
            self._step(share, budget)

        def one_program(share: Batch) -> None:
            xla.compiled(step, budget)(share)

        # Recomputing and summing over replicas register gradients too.
        with gradients_owned_by_graph(), for_this_process():
            self._strategy.run(one_program if self._is_one_program else step, args=(data,))

    def _run_one(self, budget: TokenBudget | None, data: Batch) -> Logs:
        self._on_replicas(data, budget)
        return dict(self._model.get_metrics_result())

    def _run_steps(self, iterator: tf.data.Iterator, steps: tf.Tensor) -> Logs:
        def run_step(done: tf.Tensor) -> list[tf.Tensor]:
            self._on_replicas(next(iterator))
            return [done + 1]

        tf.while_loop(lambda done: done < steps, run_step, [0], parallel_iterations=1)
        return dict(self._model.get_metrics_result())


def _as_arrays(share: Batch) -> Batch:
    completed = (ids.completed(share[0]), *share[1:]) if isinstance(share, tuple) else ids.completed(share)
    return tf.nest.map_structure(np.asarray, completed)
