"""Fixtures for the tests, and for the examples in the package's docstrings."""

import gc
import logging
import os

import hypothesis
import keras
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.corpus.stages import RecordOptions
from keras_bert.datafiles.corpus import Corpus
from keras_bert.workflows.data_prep import create_pretraining_data
from tests import support

# On a GPU, test processes share the memory, and float32 products are not rounded to TF32's 10 bits. The variables reach
# XLA, cuBLAS and the processes that tests start.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
tf.config.experimental.enable_tensor_float_32_execution(False)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Tracing makes many objects, and each collection would walk all of TensorFlow's again."""
    gc.freeze()
    gc.set_threshold(200_000, 50, 100)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is marked `quick`, all cases are slow but those whose ids begin as it says."""
    for item in items:
        if (quick := item.get_closest_marker("quick")) and not item.callspec.id.startswith(quick.args):
            item.add_marker(pytest.mark.slow)


def pytest_make_parametrize_id(val, argname):
    """Keeps files' bytes out of test ids. They can hold the time, and parallel workers must agree on every id."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    """Seeds every fixture, and through `_fresh_state` every test, so that none depends on what ran before it."""
    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def _fresh_state():
    yield
    logger = logging.getLogger("keras_bert")  # A command takes it over.
    logger.handlers, logger.propagate = [], True


@pytest.fixture(autouse=True)
def _names_for_docstrings(request, doctest_namespace):
    """What a docstring's example takes for granted: a tiny `config`, its `tokenizer`, `shards` and a `folder`."""
    if isinstance(request.node, pytest.DoctestItem):
        tokenizer, shards, folder = map(request.getfixturevalue, ("tokenizer", "data", "tmp_path"))
        config = support.config(num_hidden_layers=1)
        doctest_namespace.update(kb=kb, tf=tf, config=config, tokenizer=tokenizer, shards=shards, folder=folder)


@pytest.fixture(scope="session")
def tokenizer():
    return support.tokenizer()


@pytest.fixture(scope="session")
def data(tmp_path_factory, tokenizer):
    """A corpus, its vocabulary, shards of length 24, a config file and an untrained model folder."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "corpus.txt").write_text(support.corpus_text(support.documents()))
    (folder / "vocab.txt").write_text(tokenizer.vocabulary.text)
    options = RecordOptions(max_seq_length=24, max_predictions_per_seq=4, dupe_factor=2)
    create_pretraining_data(
        Corpus(folder / "corpus.txt"), str(folder / "train@6"), tokenizer.vocabulary, options, str(folder / "eval"), 0.2
    )
    kb.BertPretrainer(support.config(num_hidden_layers=1), tokenizer).save_pretrained(folder / "model")
    return folder


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail with a short message, and returns that message."""

    def run(name, **values):
        capsys.readouterr()
        assert support.main([name, *support.flags(**values)]) != 0
        message = capsys.readouterr().err.partition("Error: ")[2]
        assert 1 <= len(message.splitlines()) <= 2
        return message

    return run
