"""From users' files to predictions and reports, through the commands."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics

import keras_bert as kb
from keras_bert.feeding.in_memory import Data
from keras_bert.scoring import reports
from tests import support

QUICK = {"max_seq_length": 16, "train_batch_size": 8, "learning_rate": 0.01, "bias_correction": True}


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, tokenizer):
    """Untrained, with a head that is scaled up until its predictions differ."""
    folder = tmp_path_factory.mktemp("classifier")
    model = kb.BertClassifier(support.config(num_hidden_layers=1), label_names=["=a", "b", "c"], tokenizer=tokenizer)
    model.head.kernel.assign(20 * model.head.kernel)
    texts = support.reviews(40)[0]
    model.head.bias.assign(-np.mean(model.predict(texts, verbose=0), 0))
    model.save_pretrained(folder)
    return folder, texts, model.finish(model.predict([*texts, ""], verbose=0))["probabilities"].numpy()


def test_a_table_comes_back_with_a_label_and_probability_in_each_row(classifier, tmp_path, monkeypatch):
    folder, texts, probabilities = classifier
    frame = pd.DataFrame({"id": range(100, 141), "text": [*texts, None]})
    frame.to_parquet(tmp_path / "new.parquet")
    monkeypatch.setattr("keras_bert.datafiles.tables.parquet.Parquet.parts.__defaults__", (16,))
    files = {"init_checkpoint": folder, "output_dir": tmp_path, "predict_file": tmp_path / "new.parquet"}
    support.command("run_classifier", do_predict=True, **files)

    written = pd.read_parquet(tmp_path / "predictions.parquet")
    labels = [["=a", "b", "c"][index] for index in probabilities.argmax(1)]
    pd.testing.assert_frame_equal(written[["id", "text"]], frame)
    assert written["predicted_label"].tolist() == labels
    np.testing.assert_allclose(written["probability"], probabilities.max(1), atol=1e-4)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "test_results.tsv"), probabilities, atol=1e-4)
    assert pd.read_json(tmp_path / "test_labels.jsonl", lines=True)["label"].tolist() == labels


@pytest.mark.parametrize("stage, name", [("predict", "predictions.csv"), ("eval", "eval_mistakes.csv")])
def test_an_output_never_replaces_an_input(classifier, tmp_path, refused, stage, name):
    (tmp_path / name).write_text("text,label\na film,b\n")
    flags = {"init_checkpoint": classifier[0], "output_dir": tmp_path, f"{stage}_file": tmp_path / name}
    assert "one of this command's outputs" in refused("run_classifier", **flags, **{f"do_{stage}": True})


def test_evaluation_reports_classes_and_mistakes(classifier, tmp_path):
    folder, texts, probabilities = classifier
    true, predicted, confidence = np.arange(40) % 3, probabilities[:40].argmax(1), probabilities[:40].max(1)
    pd.DataFrame({"text": texts, "label": np.array(["=a", "b", "c"])[true]}).to_csv(tmp_path / "dev.csv")
    files = {"init_checkpoint": folder, "output_dir": tmp_path, "eval_file": tmp_path / "dev.csv"}
    support.command("run_classifier", do_eval=True, **files)

    classes = pd.read_csv(tmp_path / "eval_classes.csv")
    assert classes["label"].tolist() == ["'=a", "b", "c"]
    expected = metrics.precision_recall_fscore_support(true, predicted)
    np.testing.assert_allclose(classes[["precision", "recall", "f1", "support"]].T, expected, atol=1e-4)
    mistakes = pd.read_csv(tmp_path / "eval_mistakes.csv")
    np.testing.assert_allclose(mistakes["probability"], sorted(confidence[true != predicted])[::-1], atol=1e-4)
    assert set(mistakes["text"]) == set(np.array(texts)[true != predicted])
    assert (tmp_path / "eval_confusion.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_that_predicts_one_class_gets_a_warning(tmp_path, tokenizer, capsys):
    model = kb.BertClassifier(support.config(num_hidden_layers=1), label_names=["bad", "good"], tokenizer=tokenizer)
    model.head.bias.assign([0.0, 99.0])
    model.save_pretrained(tmp_path)
    pd.DataFrame(dict(zip(("text", "label"), support.reviews(), strict=True))).to_csv(path := tmp_path / "dev.csv")
    stages = {"do_eval": True, "eval_file": path, "do_predict": True, "predict_file": path}
    support.command("run_classifier", output_dir=tmp_path, **stages)
    assert capsys.readouterr().err.count("Warning: The model predicts 'good' throughout") == 2


def test_reports_for_several_labels_and_for_scores():
    true, probabilities = np.array([[1, 0], [1, 1], [0, 0]]), np.array([[0.9, 0.6], [0.2, 0.7], [0.1, 0.4]])
    report = reports.for_multi_label([["a", "b", "c"]], ["x", "y"], true, special.logit(probabilities))
    expected = metrics.f1_score(true, probabilities > 0.5, average=None)
    assert [row["f1"] for row in report.classes] == pytest.approx(expected, abs=1e-4)
    assert [list(row.values()) for row in report.mistakes] == [["b", "x", "missed", 0.2], ["a", "y", "added", 0.6]]
    assert report.constant is None
    assert reports.for_multi_label([["a", "b", "c"]], ["x", "y"], true, -probabilities).constant == "no label"
    report = reports.for_scores([["a", "b", "c"]], np.array([1.0, 2, 3]), np.array([1.5, 2, 1]))
    assert [row["text"] for row in report.mistakes] == ["c", "a"]


def spanned_texts():
    for name in ("Ada", "Bob", "Ada Bob"):
        for place in ("Paris", "London"):
            text = f" {name} lives in {place}."
            yield text, [(1, 1 + len(name), "PER"), (text.index(place), len(text) - 1, "LOC")]
    yield "The cat sat.", []


def test_a_tagger_learns_from_spans_and_tags_raw_text(data, tmp_path, capsys):
    records = [{"text": text, "label": spans} for text, spans in spanned_texts()]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, records * 4)))
    records[0]["label"][1] = (14, 17, "LOC")  # "Par"
    (tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "new.txt").write_text("Bob lives in Paris.\n\nThe cat sat.\n")
    files = {"train_file": tmp_path / "train.jsonl", "eval_file": tmp_path / "dev.jsonl"}
    files |= {"predict_file": tmp_path / "new.txt", "init_checkpoint": data / "model", "output_dir": tmp_path / "out"}
    stages = {"do_train": True, "do_eval": True, "do_predict": True, "class_weight": "balanced"}
    support.command("run_tagger", num_train_epochs=30, **files, **stages, **QUICK)

    assert "1 of 12 spans do not fall on the edges of words" in capsys.readouterr().err
    assert support.results_in(tmp_path / "out")["eval_f1"] == pytest.approx(11 / 12)  # "Paris" is not "Par".
    classes = rows_of(tmp_path / "out/eval_classes.csv")
    assert [(row["label"], row["recall"]) for row in classes] == [("LOC", "0.8333"), ("PER", "1.0")]
    lines = [json.loads(line) for line in (tmp_path / "out/predictions.jsonl").read_text().splitlines()]
    assert [line["text"] for line in lines] == ["Bob lives in Paris.", "", "The cat sat."]
    found = [[(each["start"], each["end"], each["label"]) for each in line["predicted_entities"]] for line in lines]
    assert found == [[(0, 3, "PER"), (13, 18, "LOC")], [], []]


def test_spans_in_python_are_the_same_as_tags(tokenizer):

    model = kb.BertTagger(support.config(num_hidden_layers=1), num_labels=5, tokenizer=tokenizer)
    texts = ["Ada Bob, in Paris.", "The cat"]
    spans = [[(0, 7, "PER"), {"start": 12, "end": 17, "label": "LOC"}], []]
    model.compile()
    model.fit(texts, spans, verbose=0)
    assert set(model.label_names) == {"O", "B-PER", "I-PER", "B-LOC", "I-LOC"}

    words = [["Ada", "Bob", ",", "in", "Paris", "."], ["The", "cat"]]
    expected = model.feeder().rows(Data(words, [["B-PER", "I-PER", "O", "O", "B-LOC", "O"], ["O", "O"]]))
    for given in (Data(texts, spans), Data(pd.DataFrame({"text": texts, "spans": spans}))):
        rows = model.feeder().rows(given)
        support.assert_same(rows.x, expected.x)
        np.testing.assert_array_equal(rows.y, expected.y)
