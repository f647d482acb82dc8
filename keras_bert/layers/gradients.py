"""Hand-written derivatives that do not keep their model alive."""

import contextlib
import weakref
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.framework import ops

_ATTRIBUTE = "_keras_bert_gradients"


@contextlib.contextmanager
def gradients_owned_by_graph() -> Iterator[None]:
    """Hands the derivatives that `tf.custom_gradient` registers meanwhile over to the graph that is being built.

    TensorFlow keeps each in a global table for good. It holds the graph, and so every variable of the model.
    """
    if tf.executing_eagerly():
        yield
        return
    table, graph = ops.gradient_registry._registry, tf.compat.v1.get_default_graph()
    before = set(table)
    yield
    for name in set(table) - before:
        derivative = table[name]["type"]
        if name.startswith("CustomGradient") and not isinstance(derivative, weakref.CallableProxyType):
            setattr(graph, _ATTRIBUTE, [*getattr(graph, _ATTRIBUTE, []), derivative])
            table[name]["type"] = weakref.proxy(derivative)
            weakref.finalize(derivative, table.pop, name, None)
