"""From the same data and seed, Python and the command train the same weights."""

import json

import keras
import pytest

import keras_bert as kb
from tests import support

TEXTS, LABELS = support.reviews(20)
NOUNS = [["cat", "dog"][index % 2] for index in range(20)]
WORDS = [text.split() for text in TEXTS]
TAGS = [["B-X" if word == "good" else "O" for word in words] for words in WORDS]
SCORES = [len(words) + 0.5 for words in WORDS]
ANIMALS = [f"{noun} {noun} {noun} {text.split()[0]}" for noun, text in zip(NOUNS, TEXTS, strict=True)]


def json_lines(**columns):
    return "".join(
        json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in zip(*columns.values(), strict=True)
    )


CONLL = "\n".join("".join(map("{} {}\n".format, *row)) for row in zip(WORDS, TAGS, strict=True))
# The class and its settings, what `fit` is given, the command, and its file.
TASKS = {
    "classifier": (
        kb.BertClassifier,
        {"label_names": ["cat", "dog"]},
        (ANIMALS, NOUNS),
        "run_classifier",
        json_lines(text=ANIMALS, label=NOUNS),
    ),
    "regressor": (
        kb.BertClassifier,
        {"num_labels": 1},
        (TEXTS, SCORES),
        "run_classifier",
        json_lines(text=TEXTS, score=SCORES),
    ),
    "tagger": (kb.BertTagger, {"label_names": ["O", "B-X", "I-X"]}, (WORDS, TAGS), "run_tagger", CONLL),
    "embedder": (kb.BertEmbedder, {}, ((TEXTS, ANIMALS),), "run_embedder", json_lines(query=TEXTS, passage=ANIMALS)),
}
CHOICES = {"auto": {}, "original": {"recipe": "original"}, "own_rate": {"learning_rate": 1e-3}}


@pytest.fixture(scope="module")
def start(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("start")
    kb.BertEncoder(support.config(num_hidden_layers=1, hidden_size=32), tokenizer).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.quick("classifier-auto", "regressor-own_rate", "tagger-original", "embedder-own_rate")
def test_the_same_weights(task, choice, start, tmp_path):
    cls, settings, data, command, contents = TASKS[task]
    keras.utils.set_random_seed(7)
    model = cls.from_pretrained(start, **settings)
    before = support.weights_of(model)
    model.compile(jit_compile=False, **CHOICES[choice])
    model.fit(*data, batch_size=8, verbose=0)

    file = tmp_path / ("train.conll" if task == "tagger" else "train.jsonl")
    file.write_text(contents)
    flags = {"train_file": file, "do_train": True, "random_seed": 7, "train_batch_size": 8, **CHOICES[choice]}
    flags |= {"dtype": "float32", "jit_compile": False}  # Python's own defaults, on any device.
    support.command(command, init_checkpoint=start, output_dir=tmp_path / "out", **flags)
    after, stored = support.weights_of(model), json.loads((tmp_path / "out/run.json").read_text())["identity"]
    support.assert_same(support.weights_of(cls.from_pretrained(tmp_path / "out")), after, 1e-6)
    assert max(abs(after[name] - before[name]).max() for name in after) > 1e-4
    stored["absent_labels"] = None  # A model forgets them when `fit` ends.
    assert vars(model.plan).items() <= stored.items() and model.optimizer.iterations == stored["num_train_steps"]
