"""Ending with the best model, stopping early, and weighing classes."""

import dataclasses
import json
import shutil
from unittest import mock

import numpy as np
import pytest

import keras_bert as kb
from keras_bert.datafiles.examples import Examples
from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.run import RunOptions
from keras_bert.runs.workspace import Workspace
from keras_bert.scoring.reports import Report
from keras_bert.training.recipe import Plan
from keras_bert.workflows import classification
from keras_bert.workflows.classification import run_classifier
from keras_bert.workflows.fine_tuning import FineTuning
from tests import support

TEXTS, LABELS = support.reviews(16)
EXAMPLES = Examples("reviews", (TEXTS,), LABELS, label_names=("bad", "good"))
F1 = {2: 0.5, 4: 0.9, 6: 0.9, 8: 0.7, 10: 0.8, 12: 0.6}  # By step. An epoch has two.


class Stop(Exception):
    pass


def scripted(fine_tuning, dev=EXAMPLES, dies_at=None, seen=None):
    """Runs the job with the scores above. Returns its results, and the weights that got each score."""
    seen = {} if seen is None else seen

    def score(model, examples, batch_size):
        step = int(model.optimizer.iterations) if model.compiled else 0
        if step == dies_at:
            raise Stop
        seen.setdefault(step, support.weights_of(model))
        return Report({"f1": F1.get(step, 0.0), "accuracy": step / 12}, answers=model.labels_of(examples))

    with mock.patch.object(kb.BertClassifier, "score", score):
        return run_classifier(fine_tuning, EXAMPLES, dev), seen


def job(source, folder, **settings):
    options, plan = RunOptions(train_batch_size=8, save_checkpoints_steps=2), Plan(None, 0.01, num_train_epochs=6)
    return FineTuning(ModelSpec(str(source)), Workspace(str(folder)), options, plan, max_seq_length=16, **settings)


def saved_weights(folder):
    return support.weights_of(kb.BertClassifier.from_pretrained(folder))


def test_of_two_classes_the_model_with_the_best_f1_is_kept(data, tmp_path):
    results, seen = scripted(job(data / "model", tmp_path, keep_best=True))
    assert list(seen) == list(F1)
    assert results["global_step"] == 4
    support.assert_same(saved_weights(tmp_path), seen[4])
    assert not np.allclose(seen[4]["classifier.weight"], seen[12]["classifier.weight"])
    assert (tmp_path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_best_model_and_the_patience_survive_a_resume(data, tmp_path):
    patient = job(data / "model", tmp_path, early_stopping_patience=3)
    with pytest.raises(Stop):
        scripted(patient, dies_at=8, seen=(first := {}))
    with pytest.raises(kb.InputError, match="keep_best was"):
        scripted(job(data / "model", tmp_path))
    with pytest.raises(kb.InputError, match="scored_on"):
        scripted(patient, dataclasses.replace(EXAMPLES, labels=LABELS[::-1]))
    patient = dataclasses.replace(patient, max_seq_length=None)  # The run keeps its own.
    results, second = scripted(patient)
    assert list(first) == [2, 4, 6]
    assert list(second) == [8, 10]
    assert results["global_step"] == 4
    support.assert_same(saved_weights(tmp_path), first[4])


@pytest.mark.parametrize(
    "settings, dev, message",
    [
        ({"keep_best": True}, None, "need examples to score"),
        (
            {"keep_best": True, "best_metric": "pearson"},
            EXAMPLES,
            "one of f1, accuracy, average_precision, matthews, loss",
        ),
        ({"best_metric": "f1"}, EXAMPLES, "needs --keep_best"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused_before_training(data, tmp_path, settings, dev, message):
    with pytest.raises(kb.InputError, match=message):
        run_classifier(job(data / "model", tmp_path / "out", **settings), EXAMPLES, dev)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_balanced_classes_move_an_undecidable_text_to_even_odds(data, tmp_path):
    """Seven of eight copies of one text have one label, so its best probability is 7/8, or 1/2 when balanced."""
    skewed = Examples("skewed", (["a film"] * 8,), ["bad"] * 7 + ["good"], label_names=("bad", "good"))
    one = Examples("one", (["a film"],), None)
    for class_weight, expected in {None: 7 / 8, "balanced": 1 / 2}.items():
        folder = tmp_path / str(class_weight)
        changes = {"options": RunOptions(8), "asked": Plan(None, 0.005, num_train_epochs=80, bias_correction=True)}
        run_classifier(
            dataclasses.replace(job(data / "model", folder, class_weight=class_weight), **changes), skewed, test=one
        )
        assert np.loadtxt(folder / "test_results.tsv")[0] == pytest.approx(expected, abs=0.08)


def test_scores_have_no_classes_to_balance(data, tmp_path):
    scored = Examples("scored", (TEXTS,), [0.5] * 16, "regression")
    with pytest.raises(kb.InputError, match="class_weight needs classes"):
        run_classifier(job(data / "model", tmp_path, class_weight="balanced"), scored)


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    """A finished run in `out` that began from `start`. A second run was tried on it while it trained."""
    folder = tmp_path_factory.mktemp("finished")
    shutil.copytree(data / "model", folder / "start")
    refusals = []

    def interfere(model, examples):
        try:
            run_classifier(job(folder / "start", folder / "out"), EXAMPLES)
        except kb.InputError as error:
            refusals.append(str(error))

    with mock.patch.object(classification, "_check_texts", interfere):
        run_classifier(job(folder / "start", folder / "out"), EXAMPLES)
    return folder, refusals


def test_a_second_run_on_a_folder_is_refused(finished):
    folder, [refusal] = finished
    assert f"Another process is writing the run in {folder / 'out'}" in refusal
    assert [path.name for path in (folder / "out").glob(".*")] == [".gitignore"]


def test_a_finished_run_notices_that_its_starting_weights_changed(finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "copy")
    again = job(folder / "start", folder / "out")
    run_classifier(again, EXAMPLES)
    other = kb.BertPretrainer.from_pretrained(folder / "start")
    other.weights[0].assign(2 * other.weights[0])
    other.save_pretrained(folder / "start", overwrite=True)
    with pytest.raises(kb.InputError, match=r"weights of .*start have changed since the run"):
        run_classifier(again, EXAMPLES)
    shutil.rmtree(folder / "start")
    run_classifier(again, EXAMPLES)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("run.json", lambda values: values.pop("identity"), "missing required field `identity`"),
        ("run.json", lambda values: values.update(finished="no"), "`finished`"),
        ("config.json", lambda values: values.update(keras_bert=None), "`keras_bert`"),
    ],
)
def test_faulty_json_is_refused_by_file_and_key(finished, tmp_path, name, change, message):
    folder = shutil.copytree(finished[0] / "out", tmp_path / "out")
    values = json.loads((folder / name).read_text())
    change(values)
    (folder / name).write_text(json.dumps(values))
    with pytest.raises(kb.InputError, match=f"{name} is not valid: .*{message}"):
        run_classifier(job(finished[0] / "start", folder), dev=EXAMPLES)
