"""Fails when a library moves something private that `keras_bert/internals.py` relies on."""

import ast
import collections
import gc
import inspect
import re

import keras
import pytest
import tensorflow as tf

from keras_bert import internals
from tests import support

SOURCES = {path: path.read_text() for path in (support.ROOT / "keras_bert").rglob("*.py")}


@pytest.mark.parametrize(
    "caller, private",
    [
        (keras.Model.fit, "self._maybe_symbolic_build("),
        (keras.Model.evaluate, "self._maybe_symbolic_build("),
        (keras.Model.fit, "_use_cached_eval_dataset=True"),
        (keras.optimizers.Optimizer._backend_update_step, "self._all_reduce_sum_gradients("),
        (keras.optimizers.Optimizer._backend_apply_gradients, "self._apply_weight_decay("),
        (keras.optimizers.Optimizer._backend_apply_gradients, "self._backend_update_step("),
        (keras.Variable._maybe_autocast, "autocast_scope.maybe_cast("),
        (keras.optimizers.Optimizer._apply_weight_decay, "self._use_weight_decay("),
        (keras.optimizers.Adam.update_step, "self._get_variable_index("),
        (keras.optimizers.Optimizer._get_current_learning_rate, "self._learning_rate(self._iterations)"),
        (keras.metrics.F1Score.update_state, "self._build(y_true.shape, y_pred.shape)"),
        (keras.metrics.R2Score.update_state, "self._build(y_true.shape, y_pred.shape)"),
        (keras.metrics.AUC.update_state, "self._build(y_pred.shape)"),
        (keras.metrics.F1Score.mro()[1].__init__, 'self._direction = "up"'),
        (keras.layers.Layer.mro()[1], "def _default_save_signature("),
        (tf.data.Dataset.__init__, "self._inputs()"),
    ],
)
def test_a_library_still_calls_what_we_override_or_use(caller, private):
    assert private in inspect.getsource(caller)


def test_tensorflow_still_says_where_code_runs():
    inside = tf.function(lambda: tf.constant(internals.in_xla()), jit_compile=True)
    assert inside() and not tf.function(internals.in_xla)()
    assert internals.is_default(tf.distribute.get_strategy())
    assert not internals.is_default(tf.distribute.OneDeviceStrategy("CPU"))


def test_keras_still_reads_the_mask_that_we_attach():
    tokens = tf.constant([[[1.0], [3.0], [100.0]]])
    internals.attach_mask(tokens, tf.constant([[True, True, False]]))
    assert keras.layers.GlobalAveragePooling1D()(tokens) == 2


def test_a_custom_gradient_leaves_the_global_table_with_its_graph():
    def doubled(x):
        with internals.gradients_owned_by_graph():
            return tf.custom_gradient(lambda x: (x, lambda slope: 2 * slope))(x)

    table = internals.ops.gradient_registry
    before = set(table.list())
    graph = tf.function(doubled).get_concrete_function(tf.TensorSpec([]))
    [name] = set(table.list()) - before
    del graph
    gc.collect()
    assert name not in table.list()


def test_no_other_file_imports_a_private_module():
    private = re.compile(r"^\s*(from|import) (tensorflow\.(python|compiler)|keras\.src|\w+\._)", re.MULTILINE)
    assert [path.name for path, text in SOURCES.items() if private.search(text)] == ["internals.py"]


def test_each_type_name_has_one_meaning():
    names = collections.Counter()
    for text in SOURCES.values():
        for node in ast.parse(text).body:
            targets = getattr(node, "targets", [getattr(node, "target", None)])
            names[node.name if isinstance(node, ast.ClassDef) else getattr(targets[0], "id", "")] += 1
    assert [name for name, count in names.items() if count > 1 and re.fullmatch(r"([A-Z][a-z]+)+", name)] == []
