"""Entities begin and end where the text does."""

import json

import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from keras_bert.cli.main import main
from keras_bert.scoring import entities
from tests import relatives, support

TAGS = ["O", "B-PER", "I-PER"]
KANA = "アンナはトムとに"


def always(tag, tokenizer, **settings):
    model = kb.BertTagger(
        support.config(vocab_size=tokenizer.vocab_size), label_names=TAGS, tokenizer=tokenizer, **settings
    )
    model.head.set_weights([np.zeros([16, 3]), np.eye(3)[TAGS.index(tag)]])
    return model


@pytest.mark.parametrize(
    "tags, count",
    [
        ("PER PER O LOC", 2),
        ("I-PER I-PER O I-LOC", 2),
        ("B-PER E-PER O S-LOC", 2),
        ("PER-B PER-I O LOC-B", 2),
        ("NOUN NOUN VERB NOUN", 4),
        ("N N O V", 3),  # Twitter's parts of speech.
    ],
)
def test_in_every_scheme(tags, count, file):
    text = support.read_conll(file("words.conll", "".join(f"word {tag}\n" for tag in tags.split())))
    assert len(entities.entity_sets(text.tags)[0]) == count
    metric, ids = entities.EntityF1(text.label_names), np.array([list(map(text.label_names.index, text.tags[0]))])
    metric.update_state(tf.constant(ids), tf.one_hot(ids, len(text.label_names)), tf.ones([1, 4]))
    assert metric.counts.numpy().tolist() == [count, 2 * count]


@pytest.mark.parametrize("kind", relatives.KINDS)
@pytest.mark.quick("wordpiece")
def test_an_entity_begins_only_where_the_model_has_learned_a_label(kind):
    tokenizer, text = relatives.tokenizer(kind), "london.paris xyzzy"
    found = {
        unit: [each["text"] for each in always("B-PER", tokenizer, unit=unit).tag(text)]
        for unit in ("word", "word_part", "piece")
    }
    assert found["word"] == ["london.paris", "xyzzy"] and found["word_part"] == ["london", ".", "paris", "xyzzy"]
    assert "".join(found["piece"]) == text.replace(" ", "") and (len(found["piece"]) > 4 or kind == "unigram")


def test_a_model_records_how_it_was_labelled(tokenizer, tmp_path):
    always("O", tokenizer, unit="piece").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    released = config | {"keras_bert": {key: value for key, value in config["keras_bert"].items() if key != "unit"}}
    published = {key: value for key, value in config.items() if key != "keras_bert"}
    for stored, unit in ((config, "piece"), (released, "word"), (published, "word_part")):
        (tmp_path / "config.json").write_text(json.dumps(stored))
        assert kb.BertTagger.from_pretrained(tmp_path).unit == unit


@pytest.mark.parametrize("way", ["command", "python"])
@pytest.mark.quick("command")
def test_spans_inside_a_run_of_kana_are_learned(way, file, tmp_path):
    tokenizer = kb.BertTokenizer([*support.VOCAB, *KANA, *("##" + each for each in KANA)], do_lower_case=False)
    kb.BertEncoder(support.config(vocab_size=tokenizer.vocab_size, **support.NO_DROPOUT), tokenizer).save_pretrained(
        tmp_path / "start"
    )
    spans = {"アンナはトムに": [[0, 3, "PER"], [4, 6, "PER"]], "トムとアンナ": [[0, 2, "PER"], [3, 6, "PER"]]}
    if way == "command":
        path = file("spans.jsonl", [{"text": text, "label": label} for text, label in spans.items()])
        flags = {"do_train": True, "do_eval": True, "train_file": path, "eval_file": path, "train_batch_size": 2}
        support.command(
            "run_tagger", **flags, init_checkpoint=tmp_path / "start", output_dir=tmp_path / "out", num_train_epochs=100
        )
        assert support.results_in(tmp_path / "out")["eval_f1"] == 1
        model = kb.BertTagger.from_pretrained(tmp_path / "out")
    else:
        model = kb.BertTagger.from_pretrained(tmp_path / "start", label_names=TAGS)
        model.compile()
        model.fit(list(spans) * 100, list(spans.values()) * 100, 2, 1, verbose=0)
    assert [[each["text"] for each in row] for row in model.tag(list(spans))] == [
        ["アンナ", "トム"],
        ["トム", "アンナ"],
    ]


@pytest.mark.slow
def test_a_published_tagger_finds_both_ends_of_a_route():
    model = kb.BertTagger.from_pretrained(support.hub("dslim/bert-base-NER"))
    assert [each["text"] for each in model.tag("The London-Paris train")] == ["London", "Paris"]


def test_document_context_is_refused_for_texts_with_spans(file, tokenizer, tmp_path, capsys):
    always("O", tokenizer).save_pretrained(tmp_path / "model")
    path = file("spans.jsonl", [{"text": "the cat sat", "label": [[4, 7, "PER"]]}])
    flags = {"init_checkpoint": tmp_path / "model", "output_dir": tmp_path / "out", "document_context": True}
    assert main(["run_tagger", *support.flags(**flags, do_train=True, train_file=path)]) == 1
    assert "--document_context needs -DOCSTART-" in capsys.readouterr().err
