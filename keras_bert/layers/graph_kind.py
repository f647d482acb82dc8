"""What will run the graph that is being built. That decides which ops it may hold, and which way is fastest."""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

from keras_bert.internals import in_xla

_reader = contextvars.ContextVar("reader", default="anyone")


@contextlib.contextmanager
def _read_by(reader: str) -> Iterator[None]:
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)


def plain_ops() -> contextlib.AbstractContextManager[None]:
    """Graphs that are traced meanwhile hold only ops that ONNX and LiteRT have. They do not skip padding.

    A task's own `export` does this by itself. Use it around the `export` of a Keras model that holds an encoder.

    >>> with kb.plain_ops():
    ...     graph = tf.function(kb.BertEncoder(config)).get_concrete_function({"input_ids": tf.ones([1, 4], tf.int32)})
    >>> "Assert" in str(graph.graph.as_graph_def())
    False
    """
    return _read_by("a converter")


def for_a_server() -> contextlib.AbstractContextManager[None]:
    """Graphs that are traced meanwhile do not depend on this machine's devices."""
    return _read_by("a server")


def for_this_process() -> contextlib.AbstractContextManager[None]:
    """Graphs that are traced meanwhile are never saved, so where there is no GPU they may hold what only a CPU runs."""
    return _read_by("anyone" if tf.config.get_visible_devices("GPU") else "this CPU")


def is_converted() -> bool:
    return _reader.get() == "a converter"


def is_plain() -> bool:
    """Whether it may have no assertions, and no shapes that depend on values."""
    return is_converted() or in_xla()


def is_for_a_server() -> bool:
    return _reader.get() == "a server"


def is_for_this_cpu() -> bool:
    """Any other graph may be saved, and then run on a GPU."""
    return _reader.get() == "this CPU" and tf.inside_function()
