"""Datasets of ids as Keras's loops want them: spread over the replicas, and counted."""

import random
from typing import TypeAlias

import keras
import tensorflow as tf

from keras_bert.corpus.dataset import RecordBatches
from keras_bert.errors import InputError
from keras_bert.feeding.feeder import Feeder, is_in_memory
from keras_bert.feeding.in_memory import Data
from keras_bert.internals import is_default
from keras_bert.training.strategy import has_several_processes

Dataset: TypeAlias = tf.data.Dataset | tf.distribute.DistributedDataset


def for_strategy(model: keras.Model, feeder: Feeder, data: Data, shuffle: bool) -> Dataset:
    """One pass over rows, a dataset or a stream. Of shards, each worker parses and masks only its own rows."""
    strategy, x = model.distribute_strategy, data.x
    has_workers = has_several_processes(strategy)
    seed = (1 if has_workers else random.randrange(2**31)) if shuffle else None  # Workers must agree.
    if is_in_memory(x):
        return feeder.one_pass(data, seed)
    if isinstance(x, tf.distribute.DistributedDataset):
        if feeder.weigh:
            raise InputError("class_weight cannot reach a dataset that is already distributed. Give it sample weights.")
        return x
    if not (isinstance(x, RecordBatches) and has_workers and x.batch_size % feeder.replicas == 0):
        return feeder.dataset(data, seed)

    def read(context: tf.distribute.InputContext) -> tf.data.Dataset:
        own = x.of_worker(context.input_pipeline_id, context.num_input_pipelines)
        return feeder.dataset(data._replace(x=own)).rebatch(x.batch_size // feeder.replicas, drop_remainder=True)

    return strategy.distribute_datasets_from_function(read, _input_options(model))


def distributed(model: keras.Model, dataset: Dataset) -> Dataset:
    if not isinstance(dataset, tf.data.Dataset) or is_default(model.distribute_strategy):
        return dataset
    return model.distribute_strategy.experimental_distribute_dataset(dataset, _input_options(model))


def _input_options(model: keras.Model) -> tf.distribute.InputOptions:
    """A compiled step's batches are padded on the host, so they stay there until then."""
    return tf.distribute.InputOptions(experimental_fetch_to_device=not model.jit_compile)


def known_steps(dataset: Dataset, steps_per_epoch: int | None, epochs: int) -> int | None:
    """The steps in an epoch, if the data is known to last for them."""
    available = int(dataset.cardinality() if callable(dataset.cardinality) else dataset.cardinality)
    if steps_per_epoch is None:
        return available if available > 0 else None
    return steps_per_epoch if available < 0 or available >= steps_per_epoch * epochs else None
