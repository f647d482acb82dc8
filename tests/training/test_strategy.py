from unittest import mock

import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.cli import flags, run_pretraining
from keras_bert.models.feeding.columns import Data
from keras_bert.models.feeding.feeder import Feeder
from keras_bert.training import devices, precision
from keras_bert.training.step import TrainableModel
from keras_bert.training.strategy import create_strategy
from tests import support


@pytest.fixture
def tpu(monkeypatch):
    """Stands in for everything that would reach a TPU, and records the calls in order."""
    calls = mock.Mock()
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", calls.strategy)
    calls.strategy.return_value.extended.worker_devices = ["/device:TPU:0"]
    calls.strategy.return_value.num_replicas_in_sync = 1
    return calls


def parse(*arguments):
    f = flags.Flags()
    run_pretraining.define(f)
    f.values(["", "--input_file=x", "--output_dir=y", *arguments])
    return f


def test_the_originals_tpu_flags_set_up_in_the_order_tensorflow_needs(tpu):
    f = parse("--use_tpu", "--tpu_name=node", "--tpu_zone=zone", "--gcp_project=project", "--iterations_per_loop=50")
    assert flags.read_workspace(f).strategy is tpu.strategy.return_value
    resolver, call = tpu.resolver.return_value, mock.call
    assert tpu.mock_calls == [
        call.resolver(tpu="node", zone="zone", project="project"),
        call.connect(resolver),
        call.initialize(resolver),
        call.strategy(resolver),
    ]
    assert flags.read_training(f).steps_per_execution == 50


@pytest.mark.parametrize("name, advice", [(None, "tensorflow-tpu"), ("node", "cloud-tpu-client")])
def test_a_tpu_that_cannot_be_used_names_what_to_install(tpu, monkeypatch, name, advice):
    monkeypatch.delenv("TPU_NAME", raising=False)
    tpu.initialize.side_effect = RuntimeError("No TPU.")
    with pytest.raises(kb.InputError, match=advice):
        create_strategy("tpu", tpu_name=name)


@pytest.mark.parametrize("hidden", [False, True])
def test_a_gpu_that_tensorflow_cannot_use_is_warned_of(monkeypatch, caplog, hidden):
    monkeypatch.setattr(devices, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if hidden else "0")
    with caplog.at_level("INFO"):
        devices.report()
    assert "Devices: the CPU" in caplog.text
    assert ("`gpu` extra" in caplog.text) is not hidden


def test_no_resolver_is_built_without_use_tpu(tpu):
    f = parse("--use_tpu=false", "--tpu_name=node")
    assert flags.read_workspace(f).strategy.num_replicas_in_sync == 1
    assert not tpu.mock_calls and flags.read_training(f).steps_per_execution == 1


@pytest.mark.parametrize(
    "cls, settings, x, y",
    [
        (kb.BertClassifier, {"num_labels": 2, "max_windows": 3}, ["a cat " * 9, "a", "dog"], [0, 1, 0]),
        (kb.BertTagger, {"num_labels": 2}, [["a", "cats"], ["dog"], ["a"]], [[0, 1], [1], [0]]),
        (kb.BertQuestionAnswerer, {}, (["who"] * 3, ["a cat"] * 3), ["cat"] * 3),
        (kb.BertMultipleChoice, {}, (["a"] * 3, [["cat", "dog"]] * 3), [0, 1, 0]),
        (kb.BertEmbedder, {}, (["a", "who", "the"], ["cat", "dog", "a"]), [0, 1, 2]),
    ],
)
def test_for_a_tpu_batches_are_static_numbers_and_the_step_compiles(cls, settings, x, y, tokenizer, monkeypatch):
    monkeypatch.setattr(TrainableModel, "on_tpu", True)
    model = cls(support.config(num_hidden_layers=1), tokenizer=tokenizer, max_seq_length=16, **settings)
    model.compile(kb.create_optimizer(1e-3, 9))
    model.build_optimizer()
    dataset = Feeder(model, 2).dataset(Data(x, y))
    assert all(
        spec.shape.is_fully_defined() and spec.dtype != tf.string for spec in tf.nest.flatten(dataset.element_spec)
    )
    step = tf.function(model.train_step, jit_compile=True, autograph=False)
    for batch in dataset:
        step(batch)
    assert int(model.optimizer.iterations) == 2 and step.experimental_get_tracing_count() == 1


def test_multi_worker_needs_tf_config(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    with pytest.raises(kb.InputError, match="needs TF_CONFIG"):
        create_strategy("multi_worker")


@pytest.mark.parametrize("cpu, policy", [({"avx2"}, "float32"), ({"avx512_bf16"}, "mixed_bfloat16")])
def test_auto_takes_bfloat16_only_where_the_cpu_has_it(monkeypatch, cpu, policy):
    monkeypatch.setattr(precision, "_cpu_flags", lambda: cpu)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    assert precision.policy_for("auto", training=True) == policy
