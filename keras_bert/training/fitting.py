"""What stands between a task's `fit`, `evaluate` and `predict` and Keras's loops."""

import contextlib
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from keras_bert.corpus.dataset import RecordBatches
from keras_bert.errors import InputError
from keras_bert.feeding import ids, in_memory, streams
from keras_bert.feeding.feeder import Feeder, is_in_memory
from keras_bert.feeding.in_memory import Data
from keras_bert.internals import is_default, monitor_mode
from keras_bert.training.callbacks import Callbacks, as_list
from keras_bert.training.optimizer import follows_fit, prepare_schedule
from keras_bert.training.predictor import Arrays, joined
from keras_bert.training.strategy import has_several_processes
from keras_bert.training.tallies import Logged

Dataset: TypeAlias = tf.data.Dataset | tf.distribute.DistributedDataset


def dataset_for(model: keras.Model, feeder: Feeder, data: Data, seed: int | None = None) -> Dataset:
    """Batches of ids. Of shards, each of several workers parses and masks only the rows that it trains on."""
    strategy, x = model.distribute_strategy, data.x
    if isinstance(x, tf.distribute.DistributedDataset):
        if feeder.class_weight:
            raise InputError("class_weight cannot reach a dataset that is already distributed. Give it sample weights.")
        return x
    if not (isinstance(x, RecordBatches) and has_several_processes(strategy) and x.batch_size % feeder.replicas == 0):
        return feeder.dataset(data, seed)

    def read(context: tf.distribute.InputContext) -> tf.data.Dataset:
        own = x.of_worker(context.input_pipeline_id, context.num_input_pipelines)
        return feeder.dataset(data._replace(x=own)).rebatch(x.batch_size // feeder.replicas, drop_remainder=True)

    return strategy.distribute_datasets_from_function(read, _input_options(model))


def seed_for(model: keras.Model) -> int:
    return 1 if has_several_processes(model.distribute_strategy) else random.randrange(2**31)  # Workers must agree.


def can_be_sampled(x: object) -> bool:
    """Whether reading some batches uses nothing up. A dataset of unknown length may hide a generator."""
    return is_in_memory(x) or (isinstance(x, tf.data.Dataset) and int(x.cardinality()) > 0)


def distributed(model: keras.Model, dataset: Dataset | None) -> Dataset | None:
    if not isinstance(dataset, tf.data.Dataset) or is_default(model.distribute_strategy):
        return dataset
    return model.distribute_strategy.experimental_distribute_dataset(dataset, _input_options(model))


def _input_options(model: keras.Model) -> tf.distribute.InputOptions:
    """A compiled step's batches are given their shapes on the host, so they stay there until then."""
    return tf.distribute.InputOptions(experimental_fetch_to_device=not model.jit_compile)


@contextlib.contextmanager
def planned(
    model: keras.Model, dataset: Dataset, x: object, epochs: int, logged: Sequence[Logged], options: dict[str, Any]
) -> Iterator[Callbacks]:
    """Tells the runner and the schedule how long training on `x` will be. Yields the callbacks to give Keras.

    Meanwhile `EarlyStopping` and its like know whether the metric that they watch should rise or fall.
    """
    steps = known_steps(dataset, options.get("steps_per_epoch"), epochs)
    at_most = steps or options.get("steps_per_epoch")
    if at_most is None and follows_fit(model.optimizer) and not streams.is_stream(x):
        at_most = _count_batches(dataset)
    callbacks = as_list(options.get("callbacks"))
    modes = {each.name: "min" if each.name.endswith("loss") else monitor_mode(each.metric) for each in logged}
    with contextlib.ExitStack() as afterwards:
        for callback in callbacks:
            if getattr(callback, "mode", None) == "auto" and isinstance(getattr(callback, "monitor", None), str):
                callback.mode = modes.get(callback.monitor.removeprefix("val_")) or "auto"
                afterwards.callback(setattr, callback, "mode", "auto")
        runner = model.make_train_function()
        runner.expect(steps, at_most, epochs - options.get("initial_epoch", 0))
        afterwards.callback(runner.expect, None)
        verbose, everyone = options.get("verbose", "auto"), [_SchedulePlanner(at_most, epochs), *callbacks]
        yield Callbacks(everyone, model, verbose, add_history=True, epochs=epochs, steps=at_most)


def predict(
    model: keras.Model, x: Any, batch_size: int | None, steps: int | None, callbacks: keras.callbacks.CallbackList
) -> Arrays:
    """Logits in the order of `x`, with Keras's callbacks around each batch. They keep the length of the ids."""
    predictor, feeder = model.predictor(), model.feeder(batch_size, labelled=False)
    cut = False
    if is_in_memory(x):
        rows = feeder.rows(Data(x)).x
        size = feeder.batch_size if batch_size or steps or predictor.scale == 1 else None
        rows = tf.nest.map_structure(lambda column: column[: steps * size], rows) if steps else rows
        cut = model.jit_compile and not ids.has_ids(rows)  # Or each part of the texts would be compiled anew.
        counts = map(in_memory.count_examples, in_memory.in_parts(rows, predictor.scale))
        total = sum(-(-count // size) for count in counts) if size else None
        parts = (predictor.on_host(feeder.encode, Data(part)).x for part in predictor.parts(rows))
    else:
        parts, size = feeder.dataset(Data(x)).take(steps or -1), sys.maxsize  # Each batch stays whole.
        total = steps or max(int(parts.cardinality()), 0)
    callbacks.set_params(callbacks.params | {"steps": total or None})

    model.stop_predicting, results = False, []
    callbacks.on_predict_begin()
    for step, result in enumerate(predictor.batches(parts, size, cut=cut)):
        callbacks.on_predict_batch_begin(step)
        results.append(result)
        callbacks.on_predict_batch_end(step, {"outputs": result[1]})
        if model.stop_predicting:
            break
    callbacks.on_predict_end()
    return joined(results)


class _SchedulePlanner(keras.callbacks.Callback):
    """Prepares the schedule as the first epoch begins, when `BackupAndRestore` has restored the step and the epoch."""

    def __init__(self, steps_per_epoch: int | None, epochs: int) -> None:
        super().__init__()
        self._steps_per_epoch, self._epochs, self._is_done = steps_per_epoch, epochs, False

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        if not self._is_done:
            prepare_schedule(self.model.optimizer, self._steps_per_epoch, range(epoch, self._epochs))
            self._is_done = True


def refuse_one_pass(x: object, steps: int | None, argument: str) -> None:
    if isinstance(x, Iterator) and not steps:
        raise InputError(f"A generator can be read only once. For several epochs, make it endless and give {argument}.")


def known_steps(dataset: Dataset, steps_per_epoch: int | None, epochs: int) -> int | None:
    """The steps in an epoch, if the data is known to last for them."""
    available = int(dataset.cardinality() if callable(dataset.cardinality) else dataset.cardinality)
    if steps_per_epoch is None:
        return available if available > 0 else None
    return steps_per_epoch if available < 0 or available >= steps_per_epoch * epochs else None


def _count_batches(dataset: Dataset) -> int | None:
    """By reading them, as is needed after a `filter`."""
    if not isinstance(dataset, tf.data.Dataset) or dataset.cardinality() != tf.data.UNKNOWN_CARDINALITY:
        return None
    count = sum(1 for _ in dataset)
    if next(iter(dataset), None) is None:
        raise InputError("The dataset is empty, or can be read only once. Give fit steps_per_epoch.")
    return count
