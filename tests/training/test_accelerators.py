"""What must hold on a GPU, and can be shown without one."""

import contextlib
import os
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks, ops

import keras_bert as kb
from keras_bert.cli import main
from keras_bert.feeding.buckets import Shape
from keras_bert.layers.graph_kind import for_a_server, for_this_process
from keras_bert.progress import Progress
from keras_bert.text.packing import id_specs
from keras_bert.training import callbacks, devices
from keras_bert.training.costs import Costs
from keras_bert.training.predictor import Predictor
from tests import relatives, support

# oneDNN makes one kernel, which only a CPU has, of the patterns that begin with these, wherever they are placed.
CPU_ONLY_PATTERNS = ("FusedBatchNorm", "SquaredDifference", "_Mkl")


@pytest.fixture
def with_a_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: ["GPU:0"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": (9, 0)})


@pytest.mark.parametrize("dtype", ["bfloat16", "mixed_bfloat16", "mixed_float16", "float32"])
@pytest.mark.parametrize("family", relatives.FAMILIES)
@pytest.mark.quick(*(f"{family}-bfloat16" for family in relatives.FAMILIES), "bert-")
def test_no_graph_that_may_reach_a_gpu_has_a_pattern_that_only_a_cpu_runs(family, dtype):
    config = support.config(num_hidden_layers=1, family=family, options=relatives.OPTIONS.get(family))
    model = kb.BertPretrainer(config, dtype=dtype)

    def patterns(gpus, graph_kind):
        with mock.patch.object(tf.config, "get_visible_devices", return_value=gpus), graph_kind():
            graph = tf.function(lambda ids: model(ids), autograph=False).get_concrete_function(id_specs())
        return [each for each in CPU_ONLY_PATTERNS if each in support.op_types(graph)]

    assert not patterns([], for_a_server)  # An export that is made on a laptop.
    assert not patterns([], contextlib.nullcontext)  # A user's own function, which may be saved.
    assert not patterns(["GPU:0"], for_this_process)
    if family == "bert":
        assert bool(patterns([], for_this_process)) == ("bfloat16" in dtype)


@pytest.fixture(scope="module")
def compiled(tokenizer):
    model = kb.BertClassifier(support.config(num_hidden_layers=1, **support.NO_DROPOUT), 2, tokenizer=tokenizer)
    model.compile(keras.optimizers.SGD(0.0), jit_compile=True)
    model.fit(*support.reviews(96), batch_size=8, verbose=0)
    return model


@pytest.mark.parametrize("has_reader", [False, True])
def test_between_progress_lines_nothing_is_read_back_or_run_eagerly_on_the_device(compiled, has_reader, monkeypatch):
    """Outside a scope for the CPU, an op would run on a GPU, and a tensor that is read would be on one."""
    monkeypatch.setattr(callbacks, "_SECONDS_BETWEEN_LINES", 3600)
    monkeypatch.setattr("keras_bert.training.runner._MOST_ROWS_AHEAD", 16)
    events, read, run_step = [], ops._EagerTensorBase._numpy, type(compiled.train_function)._run

    def note(event):
        if tf.executing_eagerly() and "CPU" not in context.context().device_name:
            events.append(event)

    def on_op(op_type, inputs, attrs, outputs, op_name=None, graph=None):
        if not (isinstance(op_type, bytes) or op_type.startswith("__inference")):
            note(op_type)

    monkeypatch.setattr(ops._EagerTensorBase, "_numpy", lambda tensor: note("read") or read(tensor))
    monkeypatch.setattr(type(compiled.train_function), "_run", lambda *given: (run_step(*given), note("step"))[0])
    watching = [keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)] * has_reader
    op_callbacks.add_op_callback(on_op)
    try:
        compiled.fit(*support.reviews(96), batch_size=8, callbacks=[keras.callbacks.EarlyStopping("loss"), *watching])
    finally:
        op_callbacks.remove_op_callback(on_op)
    steps = [index for index, event in enumerate(events) if event == "step"]
    assert len(steps) == 12 and set(events[steps[1] : steps[-1]]) == ({"step", "read"} if has_reader else {"step"})


def test_a_callback_gets_each_steps_own_logs(compiled):
    (texts, labels), seen = support.reviews(96), []
    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append(logs))
    compiled.fit(texts, labels, batch_size=8, shuffle=False, verbose=0, callbacks=[watcher])
    logits = compiled(kb.BertPreprocessor(compiled.tokenizer, 16)(texts))
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits([int(each == "good") for each in labels], logits)
    assert all(type(logs) is dict and type(logs["loss"]) is float for logs in seen)
    np.testing.assert_allclose([logs["loss"] for logs in seen], (np.cumsum(losses) / np.arange(1, 97))[7::8], 1e-5)


@pytest.mark.parametrize("steps, is_compiled", [(343, False), (5000, True), (None, True)])
def test_auto_compiles_a_job_only_if_it_ends_sooner(steps, is_compiled, with_a_gpu):
    """With BERT-base's costs, for batches as large as MRPC's. A length of None is unknown."""
    model = kb.BertClassifier(support.config(num_hidden_layers=1), 2)
    with mock.patch.object(Costs, "of", return_value=Costs(kb.BertConfig(), 3e14, training=True)):
        model.compile()
        runner = model.make_train_function()
    runner.expect(steps, steps, steps)
    runner._plan(iter(tf.data.Dataset.from_tensors((support.id_batch([55] * 32, 64), [0] * 32)).repeat()))
    assert runner.is_compiled == is_compiled


def test_the_estimates_are_near_what_an_h100_took():
    """Measured with BERT-base in bfloat16: a compiled step's kernels, in seconds."""
    costs = Costs(kb.BertConfig(), 3e14, training=True)
    for shape, measured in {Shape(128, 128, 16384): 0.0322, Shape(16, 512, 8192): 0.0248}.items():
        assert costs.step_seconds(shape) == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize("batch_size, pays, rows", [(None, False, 600), (7, False, 7), (None, True, 2048)])
def test_prediction_on_a_gpu_takes_large_batches_and_compiles_only_for_enough_work(batch_size, pays, rows, with_a_gpu):
    model, ids, seen = kb.BertClassifier(support.config(num_hidden_layers=1), 2), support.id_batch([9, 12] * 300), []
    model.compile(None)
    run = Predictor._traced

    def watched(self, function, *arguments, **options):
        if function.__name__ == "_on_replicas":
            seen.append((len(arguments[0]["input_mask"]), arguments[2] is not None))
        return run(self, function, *arguments, **options)

    free = mock.patch.object(Costs, "compile_seconds", 0) if pays else contextlib.nullcontext()
    with mock.patch.object(Predictor, "_traced", watched), free:
        np.testing.assert_allclose(model.predict(ids, batch_size, verbose=0), model(ids), atol=1e-5)
    assert seen[0] == (min(rows, 600), pays)


@pytest.mark.parametrize("use_all", [False, True])
def test_commands_take_memory_as_needed_on_the_gpus_that_they_use(use_all, monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU:0", "GPU:1"])
    with mock.patch.object(tf.config, "set_visible_devices") as keep_only:
        devices.share_gpus(use_all)
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert keep_only.call_args_list == ([] if use_all else [mock.call("GPU:0", "GPU")])


@pytest.mark.parametrize(
    "graph, expected",
    [
        (lambda size: tf.gather([1.0], size), "= 1000000 is not in [0, 1)"),
        (lambda size: tf.random.uniform([size, size, 1000]), "shape[1000000,1000000,1000]"),
    ],
)
def test_an_error_inside_a_graph_is_reported_by_its_cause(graph, expected, refused, monkeypatch):
    def run(name, arguments):
        with tf.device("CPU"):
            tf.function(graph)(tf.constant(1_000_000))

    monkeypatch.setattr(main, "run", run)
    message = refused("run_classifier")
    assert expected in message and ("--gradient_accumulation_steps" in message) == ("shape" in expected)


def test_the_time_left_leaves_out_the_first_step(monkeypatch):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    progress = Progress("Training", 102, "steps")
    for clock[0] in (600, 601):
        progress.advance()
    assert str(progress).endswith("0:01:40 left")
