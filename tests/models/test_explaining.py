"""Each word's share of a prediction."""

import csv

import numpy as np
import pytest
import tensorflow as tf

import keras_bert as kb
from tests import relatives, support


def logit(model, inputs, label):
    return float(model(inputs)[0, model.label_names.index(label)])


@pytest.mark.parametrize("family", support.slow_except(relatives.FAMILIES, "bert", "modernbert"))
def test_shares_sum_to_the_change_from_a_masked_text(family):
    tokenizer = relatives.tokenizer(relatives.FAMILIES[family])
    model = kb.BertClassifier(relatives.config(family), label_names=["a", "b", "c"], tokenizer=tokenizer)
    model.encoder.freeze(1)
    first, second = "Åda's CATS, playing", "東京 is  good"
    found = model.explain(first, second)
    tokyo = ["東", "京"] if relatives.FAMILIES[family] == "wordpiece" else ["東京"]  # There they share a token.
    assert [word for word, _ in found] == ["Åda's", "CATS", ",", "playing", *tokyo, "is", "good"]

    inputs, vocabulary = model.read((tf.constant([first]), tf.constant([second]))), tokenizer.vocabulary
    special_tokens = [vocabulary.ids[vocabulary.special_tokens.cls], vocabulary.ids[vocabulary.special_tokens.sep]]
    masked = np.where(np.isin(inputs["input_word_ids"], special_tokens), inputs["input_word_ids"], vocabulary.mask_id)
    change = logit(model, inputs, found.label) - logit(model, inputs | {"input_word_ids": masked}, found.label)
    assert found.label == model.label_names[np.argmax(model(inputs))]
    assert sum(weight for _, weight in found) == pytest.approx(change, rel=0.05)
    assert found.logit - found.baseline_logit == pytest.approx(change, abs=1e-4)


def test_only_words_that_were_read_are_shown_and_they_stay_text(tokenizer):
    model = kb.BertClassifier(
        support.config(), label_names=["<i>", "b"], tokenizer=tokenizer, max_seq_length=8, prompt="who "
    )
    found = model.explain('<b>"a cat sat', label="<i>")
    assert [word for word, _ in found] == ["<", "b", ">", '"', "a"]
    assert "&lt;i&gt;" in found._repr_html_() and found._repr_html_().count("<") == 4 + 2 * len(found)
    assert model.explain("") == []
    with pytest.raises(kb.InputError, match="no label 'c'"):
        model.explain("a", label="c")
    with pytest.raises(kb.InputError, match="one text"):
        model.explain(["a", "b"])


def test_the_report_of_mistakes_names_the_word_that_decided(tokenizer, tmp_path):
    texts, labels = support.reviews(64)
    config = support.config(num_hidden_layers=1, **support.NO_DROPOUT)
    model = kb.BertClassifier(config, label_names=["bad", "good"], tokenizer=tokenizer)
    model.compile(kb.create_optimizer(0.01, bias_correction=True))
    model.fit(texts, labels, 8, 15, verbose=0)
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "dev.csv").write_text("text,label\nthe cat GOOD film,bad\na dog Bad film,good\n")
    support.command("run_classifier", output_dir=tmp_path / "model", do_eval=True, eval_file=tmp_path / "dev.csv")
    mistakes = list(csv.DictReader((tmp_path / "model/eval_mistakes.csv").read_text().splitlines()))
    strongest = {row["predicted_label"]: row["words"].split(" | ")[0] for row in mistakes}
    assert strongest == {"good": "GOOD", "bad": "Bad"}
