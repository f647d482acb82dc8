"""Small data and models that the tests make for themselves."""

import json
import os
import pathlib
import random
import socket
import string
import subprocess
import sys

import numpy as np
import pytest

import keras_bert as kb
from keras_bert.checkpoints.writing import binding_values
from keras_bert.cli.main import main
from keras_bert.datafiles.tagger_files import read_tagged
from keras_bert.sources.hub import UnreachableHubError
from keras_bert.sources.source import resolve

ROOT = pathlib.Path(__file__).parents[1]
TINY = "google/bert_uncased_L-2_H-128_A-2"
BASE = "google-bert/bert-base-uncased"
TEXT = (
    "the a cat dog bird fish sat ran flew swam on under mat tree river good bad film paris london ada bob "
    "lives in who where is was and very play"
)
WORDS = TEXT.split()
VOCAB = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", "?", "[", "]"),
    *dict.fromkeys([*WORDS, *string.ascii_lowercase]),
    *("##" + piece for piece in [*string.ascii_lowercase, "ing"]),
]
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def config(**changes):
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    return kb.BertConfig(
        **{"vocab_size": len(VOCAB), "max_position_embeddings": 64, "initializer_range": 0.2, **shape, **changes}
    )


def tokenizer(**settings):
    return kb.BertTokenizer(VOCAB, do_lower_case=True, **settings)


def sentence(rng):
    return " ".join(rng.choices([*WORDS, "playing", "cats"], k=rng.randint(3, 9))).capitalize() + "."


def documents(count=30, sentences=12, seed=0):
    rng = random.Random(seed)
    return [[sentence(rng) for _ in range(rng.randint(2, sentences))] for _ in range(count)]


def corpus_text(docs):
    return "\n\n".join("\n".join(doc) for doc in docs) + "\n"


def reviews(count=64):
    """Texts whose label is decided by one word."""
    rng = random.Random(1)
    labels = [rng.choice(["bad", "good"]) for _ in range(count)]
    return [f"{' '.join(rng.choices(WORDS[:15], k=rng.randint(1, 5)))} {label} film" for label in labels], labels


def id_batch(lengths, width=12, seed=0):
    mask = (np.arange(width) < np.array(lengths)[:, None]).astype(np.int32)
    ids = np.random.default_rng(seed).integers(5, len(VOCAB), mask.shape, np.int32) * mask
    return {"input_word_ids": ids, "input_mask": mask, "input_type_ids": (np.arange(width) > 3).astype(np.int32) * mask}


def shared(name):
    folder = os.environ.get("KERAS_BERT_TEST_DATA")
    if not folder:
        pytest.skip("KERAS_BERT_TEST_DATA is not set")
    return (ROOT / folder / name).resolve()


def hub(name):
    try:
        resolve(name)
    except UnreachableHubError:
        pytest.skip(f"{name} cannot be had from the Hub")
    return name


def other_python(name):
    path = ROOT / name / "bin" / "python"
    if not path.exists():
        pytest.skip(f"{name} is not installed; `make test-slow` installs it")
    return path


def slow_except(cases, *quick):
    """Parameters of which `make test` runs the `quick` ones, and `make test-slow` the rest."""
    assert all(each in cases for each in quick)
    return [each if each in quick else pytest.param(each, marks=pytest.mark.slow) for each in cases]


def flags(**values):
    return [f"--{name}={value}" for name, value in values.items()]


def command(name, **values):
    """Runs a command in this process."""
    assert main([name, *flags(**values)]) == 0


def launch(*arguments, env=None, python=sys.executable, **options):
    """Starts Python in another process."""
    environment = {**os.environ, **(env or {})}
    first = (env or {}).get("PYTHONPATH", str(ROOT))
    inherited = os.environ.get("PYTHONPATH") if python == sys.executable else None  # It may be where TensorFlow is.
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [first, inherited]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([python, *map(str, arguments)], env=environment, **{**pipes, **options})


def finish(process, status=0, timeout=400):
    try:
        output = process.communicate(timeout=timeout)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def worker_environments(count=2):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    return [
        {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})} for i in range(count)
    ]


def weights_of(model):
    return binding_values(model.bindings())


def results_in(folder):
    lines = (pathlib.Path(folder) / "eval_results.txt").read_text().splitlines()
    return {key: float(value) for key, value in (line.split(" = ") for line in lines)}


def assert_same(actual, expected, atol=0.0):
    assert set(actual) == set(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=atol, rtol=0, err_msg=name)


def store_tfds(name, features, splits, folder):
    """Prepares a data set on disk, with tensorflow-datasets' look-ups in its cloud bucket turned off."""
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    datasets = {split: list(enumerate(rows)) for split, rows in splits.items()}
    tfds.dataset_builders.store_as_tfds_dataset(
        name, "1.0.0", tfds.features.FeaturesDict(features), datasets, data_dir=str(folder)
    )


def read_conll(path, tag_column=None):
    return read_tagged(path, tag_column=tag_column, input_format="conll")


def op_types(function):
    """Of a concrete function and all that it calls."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return " ".join(sorted({node.op for node in nodes}))
