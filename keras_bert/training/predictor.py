"""Running a model forward: rows in batches of like length, on every replica, in graphs that are traced once."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import keras
import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.feeding import batches, in_memory, shaping
from keras_bert.feeding.batches import Nest, any_size
from keras_bert.feeding.buckets import Buckets, Shape
from keras_bert.feeding.feeder import DEFAULT_BATCH_SIZE, Feeder, is_in_memory
from keras_bert.feeding.in_memory import Data
from keras_bert.internals import is_default
from keras_bert.layers.graph_kind import for_this_process
from keras_bert.layers.packed import TokenBudget, with_budget
from keras_bert.progress import Progress
from keras_bert.text.packing import INPUT_NAMES, Inputs
from keras_bert.training import devices, truncation, xla
from keras_bert.training.costs import Costs

T = TypeVar("T")
Logits: TypeAlias = tf.Tensor | dict[str, tf.Tensor]
Arrays = Any  # One array, or a dict of them where `call` gives a dict.
Finish: TypeAlias = Callable[[Logits], Logits]
BatchOutputs = tuple[np.ndarray, Arrays]  # The numbers of some rows, and their outputs.
_Columns = dict[str, np.ndarray]
_SpecOf = Callable[[tf.Tensor], tf.TypeSpec]

BATCH_TOKENS = 4096  # With padding. More gains no speed on a CPU.
ACCELERATOR_SCALE = 8  # An accelerator's batches, and the parts that are tokenized for it, are so many times as large.


class Predictor:
    """It holds for as long as the model's settings do."""

    def __init__(self, model: keras.Model, compilation: xla.Compilation) -> None:
        self._model, self._strategy, self._is_eager = model, model.distribute_strategy, model.run_eagerly
        self._compilation, self._costs = compilation, Costs.of(model, training=False)
        self._traces: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}
        self._buckets = Buckets(self._costs.step_seconds, self._costs.compile_seconds)
        self._lengths: set[int] = set()
        self._seconds_lost = 0.0  # By not having compiled so far.
        self._parts_left = 0.0
        self.scale = ACCELERATOR_SCALE if devices.has_accelerator(self._strategy) else 1

    def _traced(self, function: Callable[..., T], *arguments: Any, spec_of: _SpecOf = any_size) -> T:
        """Calls a method, as a graph, on nests of tensors. Anything else among them is a constant of the graph."""
        if self._is_eager:
            return function(*arguments)

        def describe(value: Any) -> Hashable:
            if not tf.is_tensor(value):
                return _name_of(value) if callable(value) else value
            return value.dtype.name, value.shape.rank if spec_of is any_size else tuple(spec_of(value).shape)

        key = _name_of(function), repr(tf.nest.map_structure(describe, arguments))
        tensors = [each for each in tf.nest.flatten(arguments) if tf.is_tensor(each)]
        if key not in self._traces:
            self._traces[key] = _trace_flat(function, arguments, list(map(spec_of, tensors)))
        result: T = self._traces[key](*tensors)
        return result

    def parts(self, examples: Nest) -> Iterator[Nest]:
        """So many examples at a time that memory does not grow with their number, with reports of progress."""
        progress = Progress("Predicting", left := in_memory.count_examples(examples), "examples")
        for part in in_memory.in_parts(examples, self.scale):
            left -= (count := in_memory.count_examples(part))
            self._parts_left = left / max(count, 1)
            yield part
            if part is not examples:  # One call on one text is nothing to report.
                progress.advance(count)

    def on_host(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs the graph code that comes before or after the model, on the CPU. On a GPU it would be slower."""
        with tf.device("CPU"):
            return self._traced(function, *arguments)

    def encoded_parts(self, feeder: Feeder, x: Any, steps: int | None = None) -> tuple[Iterable[Inputs], int | None]:
        """Anything that `predict` takes as ids, up to so many `steps`, and the number of the feeder's batches in it."""
        if not is_in_memory(x):
            dataset = feeder.dataset(Data(x)).take(steps or -1)
            return dataset, steps or max(int(dataset.cardinality()), 0) or None
        rows, size = feeder.rows(Data(x)).x, feeder.batch_size
        rows = tf.nest.map_structure(lambda column: column[: steps * size], rows) if steps else rows
        truncation.warn_once(self._model, rows)
        counts = map(in_memory.count_examples, in_memory.in_parts(rows, self.scale))
        parts = (self.on_host(feeder.encode, Data(part)).x for part in self.parts(rows))
        return parts, sum(-(-count // size) for count in counts)

    def run(
        self, inputs: Inputs, batch_size: int | None = None, finish: Finish | None = None, **options: Any
    ) -> Arrays:
        return joined(self.batches([inputs], batch_size, finish, **options))

    def batches(
        self,
        parts: Iterable[Inputs],
        batch_size: int | None = None,
        finish: Finish | None = None,
        instead: Callable[[Inputs], Logits] | None = None,
        cut: bool = True,
    ) -> Iterator[BatchOutputs]:
        """Every prediction goes through here. A batch's outputs are read only after the next one has been started.

        Args:
            parts: Ids. Their rows are numbered from the first part's first.
            batch_size: By default, rows are batched by their token count, as suits the device.
            finish: Graph code to apply to the logits.
            instead: Graph code to run in place of the model, uncompiled and on one device.
            cut: Whether a batch may be given another length that holds its longest row.
        """
        first, waiting = 0, None
        for inputs in parts:
            columns = {name: np.asarray(column) for name, column in inputs.items()}
            if instead or not self._is_worth_compiling(columns["input_mask"]):
                started = self._start_uncompiled(columns, batch_size, finish, instead, cut)
            else:
                started = self._start_compiled(columns, batch_size, finish, cut)
            for rows, read in started:
                if waiting:
                    yield waiting[0], waiting[1]()
                waiting = first + rows, read
            first += len(columns["input_mask"])
        if waiting:
            yield waiting[0], waiting[1]()

    def _is_worth_compiling(self, mask: np.ndarray) -> bool:
        """Unless the user chose, once the work so far and the work that is known to come would pay for it."""
        if not (self._compilation.is_on and self._compilation.is_optional):
            return self._compilation.is_on
        rows, _, tokens = Shape.needed_by(mask)
        saved = self._costs.seconds_saved(Shape(rows, tokens // max(rows, 1), tokens))
        self._seconds_lost += saved
        return tokens >= BATCH_TOKENS and self._seconds_lost + saved * self._parts_left > self._costs.compile_seconds

    def _start_uncompiled(
        self,
        columns: _Columns,
        batch_size: int | None,
        finish: Finish | None,
        instead: Callable[[Inputs], Logits] | None = None,
        cut: bool = False,
    ) -> Iterator[tuple[np.ndarray, Callable[[], Arrays]]]:
        """Yields the rows of each batch, and a function that waits for their outputs."""
        for rows, width in _by_length(columns["input_mask"], batch_size, BATCH_TOKENS * self.scale):
            ends = {name: width if cut and name in INPUT_NAMES else None for name in columns}
            with tf.device("CPU"):
                batch = {name: tf.constant(column[rows][..., : ends[name]]) for name, column in columns.items()}
                batch = batches.pad_rows(batch, self._strategy.num_replicas_in_sync)
            spec_of = _one_row if len(columns["input_mask"]) == len(batch["input_mask"]) == 1 else any_size
            call = (instead, batch) if instead else (self._on_replicas, batch, finish, None)
            outputs = self._traced(*call, spec_of=spec_of)
            yield rows, functools.partial(_read, outputs, slice(len(rows)))

    def _start_compiled(
        self, columns: _Columns, batch_size: int | None, finish: Finish | None, cut: bool
    ) -> Iterator[tuple[np.ndarray, Callable[[], Arrays]]]:
        """Rows keep their order: slots skip the padding, and mixed batches have much the same number of tokens."""
        replicas, mask = self._strategy.num_replicas_in_sync, columns["input_mask"]
        size = batch_size or self._rows_in_a_bucket(mask)
        groups = np.array_split(np.arange(len(mask)), range(size, len(mask), size))
        needs = [shaping.needed_shape([{"input_mask": mask[rows]}], replicas) for rows in groups]
        self._lengths.add(mask.shape[-1])
        if all(shape.rows < needs[0].rows for shape in self._buckets.shapes):
            self._buckets.plan(needs, round(len(needs) * (1 + self._parts_left)))

        def compiled(batch: _Columns, need: Shape) -> Callable[[], Arrays]:
            marked, shape = (batch, np.ones(len(batch["input_mask"]), bool)), self._buckets.shape_for(need)
            encoding, lengths_vary = self._model.encoding(), cut or len(self._lengths) > 1
            [(inputs, is_real)], budget = shaping.padded([marked], shape, replicas, encoding, lengths_vary)
            with tf.device("CPU"):
                inputs = tf.nest.map_structure(tf.constant, inputs)
            outputs = self._traced(self._on_replicas, inputs, finish, budget, spec_of=tf.type_spec_from_value)
            return functools.partial(_read, outputs, np.asarray(is_real))

        def uncompiled(batch: _Columns) -> Callable[[], Arrays]:
            outputs = joined((rows, read()) for rows, read in self._start_uncompiled(batch, size, finish))
            return lambda: outputs

        for rows, need in zip(groups, needs, strict=True):
            batch = {name: column[rows] for name, column in columns.items()}
            ways = functools.partial(compiled, batch, need), functools.partial(uncompiled, batch)
            yield rows, self._compilation.attempt(*ways)

    def _rows_in_a_bucket(self, mask: np.ndarray) -> int:
        """A power of two, so that the parts of a file agree on it."""
        if self.scale == 1:
            return DEFAULT_BATCH_SIZE
        positions = Shape.needed_by(mask).width * int(np.prod(mask.shape[1:-1]))
        fitting = 1 << max(BATCH_TOKENS * self.scale // positions, 1).bit_length() - 1
        return fitting * self._strategy.num_replicas_in_sync

    def _on_replicas(self, inputs: Inputs, finish: Finish | None, budget: TokenBudget | None) -> Logits:
        """Each replica takes its share of the rows, which must divide evenly."""
        forward = xla.compiled(lambda share: self._model.predict_step(with_budget(share, budget)), budget)

        def on_own_rows(shares: Inputs) -> Logits:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            return forward(tf.nest.map_structure(lambda column: tf.gather(column, replica), shares))

        if is_default(strategy := self._strategy):
            logits = forward(inputs)
        else:
            outputs = strategy.run(on_own_rows, args=(batches.split_rows(inputs, strategy.num_replicas_in_sync),))
            logits = tf.nest.map_structure(lambda column: strategy.gather(column, axis=0), outputs)
        return finish(logits) if finish else logits


def _one_row(column: tf.Tensor) -> tf.TensorSpec:
    """A graph for one text need not group rows by length, so it is quicker to trace and to run."""
    return tf.TensorSpec([1, *[None] * (column.shape.rank - 1)], column.dtype)


def _read(outputs: Logits, rows: slice | np.ndarray) -> Arrays:
    return tf.nest.map_structure(lambda column: column.numpy()[rows], outputs)


def _by_length(mask: np.ndarray, batch_size: int | None, tokens: int) -> Iterator[tuple[np.ndarray, int | None]]:
    """The rows of each batch, the longest first, and the length that holds them."""
    if len(mask) <= 1:
        yield np.arange(len(mask)), None
        return
    real = mask.reshape(len(mask), -1, mask.shape[-1]) > 0
    lengths = np.maximum(real.sum(2).max(1, initial=0), 1)
    costs = lengths * np.maximum(real.any(2).sum(1), 1)
    order, start = np.argsort(-costs, kind="stable"), 0
    while start < len(order):
        rows = order[start : start + (batch_size or max(tokens // costs[order[start]], 1))]
        yield rows, int(np.flatnonzero(real[rows].any((0, 1))).max(initial=0)) + 1
        start += len(rows)


def joined(predicted: Iterable[BatchOutputs]) -> Arrays:
    """The outputs in the order of their rows' numbers. Narrower ones are padded with zeros."""
    if not (predicted := list(predicted)):
        raise InputError("There are no examples.")
    numbers, outputs = zip(*predicted, strict=True)
    places = np.concatenate(numbers).argsort().argsort()
    if len(places) == 1:
        return outputs[0]

    def join(*arrays: np.ndarray) -> np.ndarray:
        widths = np.max([array.shape[1:] for array in arrays], axis=0).astype(int)
        whole, start = np.zeros([len(places), *widths], arrays[0].dtype), 0
        for array in arrays:
            corner = whole[tuple(map(slice, (None, *array.shape[1:])))]
            corner[places[start : start + len(array)]] = array
            start += len(array)
        return whole

    return tf.nest.map_structure(join, *outputs)


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return f"{function.func.__name__}{function.keywords}"
    return function.__name__


def _trace_flat(
    function: Callable[..., Any], arguments: tuple[Any, ...], specs: list[tf.TypeSpec]
) -> tf.types.experimental.ConcreteFunction:
    """A graph that takes the tensors among the arguments one after another, which is the quickest kind to call."""
    outline = tf.nest.map_structure(lambda each: ... if tf.is_tensor(each) else each, arguments)

    def on_flat(*tensors: tf.Tensor) -> Any:
        remaining = iter(tensors)
        return function(*tf.nest.map_structure(lambda each: next(remaining) if each is ... else each, outline))

    with for_this_process():
        return tf.function(on_flat, autograph=False).get_concrete_function(*specs)
