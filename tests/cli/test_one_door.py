"""Every command reads a table through the same reader, and each fact once."""

import csv
import json
from unittest import mock

import numpy as np
import pytest

import keras_bert as kb
from keras_bert.datafiles import corpus
from keras_bert.feeding.encoding import Encoding
from keras_bert.feeding.feeder import Feeder
from keras_bert.runs import record
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.sources.source import Source
from tests import support

TEXTS = ['ada sat,\non the "mat"', "bob ran", "ada flew"]
COLUMNS = {
    "id": ["a", "b", "c"],
    "text": TEXTS,
    "label": ["good", "bad", "good"],
    "spans": [json.dumps([[0, 3, "PER"]])] * 3,
    "sent1": TEXTS,
    "ending0": ["cat"] * 3,
    "ending1": ["dog"] * 3,
}


def write_table(path, columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory, tokenizer):
    folder, encoder = tmp_path_factory.mktemp("models"), kb.BertEncoder(support.config(num_hidden_layers=1), tokenizer)
    kb.BertClassifier(encoder, label_names=["bad", "good"]).save_pretrained(folder / "run_classifier")
    kb.BertTagger(encoder, label_names=["O", "B-PER", "I-PER"]).save_pretrained(folder / "run_tagger")
    kb.BertMultipleChoice(encoder).save_pretrained(folder / "run_multiple_choice")
    kb.BertEmbedder(encoder).save_pretrained(folder / "embedder")
    return folder


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "table.csv", COLUMNS)


class SeenError(kb.InputError):
    """Ends a command at the point where it hands its rows on."""


def handed_to(target, name, **flags):
    """The arguments with which a command calls `target`."""
    with mock.patch(target, side_effect=SeenError("Seen.")) as spy:
        support.main([name, *support.flags(**flags)])
    return spy.call_args.args


@pytest.mark.parametrize("name", ["run_classifier", "run_tagger", "run_multiple_choice"])
def test_predicting(name, table, models, tmp_path):
    support.command(name, init_checkpoint=models / name, output_dir=tmp_path, do_predict=True, predict_file=table)
    with open(tmp_path / "predictions.csv", newline="") as file:
        assert [row["text"] for row in csv.DictReader(file)] == TEXTS


def test_training(table, models, tmp_path):
    flags = {"init_checkpoint": models / "embedder", "output_dir": tmp_path / "out", "train_file": table}

    def trained_on(name, **more):
        return handed_to("keras_bert.workflows.fine_tuning.FineTuning.opened", name, do_train=True, **flags, **more)[0]

    assert trained_on("run_classifier").texts == (TEXTS,)
    assert trained_on("run_tagger", label_column="spans").texts == TEXTS
    assert trained_on("run_embedder", text_column="text", text_b_column="sent1", scored=False).queries == TEXTS
    flags["train_file"] = write_table(tmp_path / "swag.csv", COLUMNS | {"label": [0, 1, 0]})
    assert trained_on("run_multiple_choice").texts == TEXTS


def test_distilling_and_probing(table, models, tmp_path):
    flags = {"output_dir": tmp_path / "out", "train_file": table}
    words = [["ada", "sat", ",", "on", "the", '"', "mat", '"'], ["bob", "ran"], ["ada", "flew"]]
    flags |= {"unlabelled_file": table, "student_layers": 0}
    _, _, read, *_ = handed_to("keras_bert.cli.distill.distill", "distill", teacher=models / "run_classifier", **flags)
    assert [each.texts for each in read] == [(TEXTS,)] * 2
    flags |= {"teacher": models / "run_tagger", "label_column": "spans"}
    _, _, read, *_ = handed_to("keras_bert.cli.distill.distill", "distill", **flags)
    assert [each.sentences for each in read] == [words] * 2

    spans = write_table(tmp_path / "spans.csv", {name: COLUMNS[name] for name in ("text", "spans")})
    flags = {"init_checkpoint": models / "embedder", "output_dir": tmp_path, "train_file": spans, "eval_file": spans}
    _, read, *_ = handed_to("keras_bert.cli.probe_layers.probe_layers", "probe_layers", **flags)
    assert [each.sentences for each in read["tags"]] == [words] * 2


def test_extracting(table, models, tmp_path, tokenizer):
    flags = {"init_checkpoint": models / "embedder", "input_file": table}
    support.command("extract_features", output_file=tmp_path / "vectors.npy", **flags)
    expected = kb.BertEmbedder.from_pretrained(models / "embedder").embed(TEXTS)
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)
    support.command("extract_features", output_file=tmp_path / "tokens.npz", **flags)
    assert np.diff(np.load(tmp_path / "tokens.npz")["row_splits"]).tolist() == list(tokenizer(TEXTS).row_lengths() + 2)


@pytest.mark.parametrize(
    "name, target, flags",
    [
        ("create_pretraining_data", "create_pretraining_data", ["output_file", "vocab_file"]),
        ("build_vocab", "build_vocab", ["output_file"]),
        ("convert_checkpoint", "convert_checkpoint", ["output_dir", "init_checkpoint"]),
        ("quickstart", "quickstart", ["output_dir"]),
    ],
)
def test_a_corpus_has_a_document_in_each_row(name, target, flags, table, models, tmp_path):
    known = {"vocab_file": models / "embedder/vocab.txt", "init_checkpoint": models / "embedder"}
    flags = {flag: known.get(flag, tmp_path / "out") for flag in flags}
    arguments = handed_to(f"keras_bert.cli.{name}.{target}", name, input_file=table, **flags)
    [text] = [each for each in arguments if isinstance(each, corpus.Corpus)]
    lines = [line for part in text.parts() for line in text.read(part)]
    assert lines == [*TEXTS[0].split("\n"), None, TEXTS[1], None, TEXTS[2], None, None]


def test_run_classifier_resolves_its_source_once_and_feeds_each_file_once(models, tmp_path):
    files = {f"{stage}_file": write_table(tmp_path / f"{stage}.csv", COLUMNS) for stage in ("train", "eval", "predict")}
    flags = {"do_train": True, "do_eval": True, "do_predict": True, "train_batch_size": 2, **files}

    def spy(owner, name):
        return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))

    with (
        spy(Source, "__init__") as sources,
        spy(record, "read") as records,
        spy(Encoding, "text_rows") as rows,
        spy(Feeder, "_encoded") as datasets,
        spy(LabelSpace, "encode") as labels,
    ):
        support.command("run_classifier", init_checkpoint=models / "embedder", output_dir=tmp_path / "out", **flags)
    assert [str(models) in repr(call.args[1:]) + repr(call.kwargs) for call in sources.call_args_list].count(True) == 1
    assert records.call_count == datasets.call_count == 1
    # Once to feed each file and once to count what is cut off. The probe reads the texts and the names.
    assert rows.call_count == 8
    assert labels.call_count == 5  # They are also checked before training.
