"""From names alone to a classifier that hands over when it is unsure, and that is compared with the last one."""

import random

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from huggingface_hub import ModelCard
from scipy import special
from sklearn.preprocessing import normalize

import keras_bert as kb
from keras_bert.datafiles.columns import Columns
from keras_bert.datafiles.examples import read_partly_labelled
from keras_bert.datafiles.label_names import read_label_names
from keras_bert.scoring import calibration, comparison, reports
from keras_bert.training import labelling
from tests import support

NOUNS = ["cat", "dog", "bird", "fish"]


def tickets(count):
    rng, labels = random.Random(0), [NOUNS[index % 4] for index in range(count)]
    texts = [" ".join([label] * 6 + rng.choices(support.WORDS[6:], k=2)) for label in labels]
    return pd.DataFrame({"id": range(100, 100 + count), "text": texts, "label": labels})


@pytest.fixture(scope="module")
def source(tmp_path_factory, tokenizer):
    """Without positions, even a random model gives texts with the same words the same vector."""
    model = kb.BertEmbedder(support.config(num_hidden_layers=1, hidden_size=32), tokenizer=tokenizer, normalize=True)
    for weight in model.weights:
        if "position" in weight.path or "type" in weight.path:
            weight.assign(0 * weight)
    model.save_pretrained(folder := tmp_path_factory.mktemp("source"))
    return folder


def write(frame, path):
    frame.to_csv(path, index=False)
    return path


def clusters(size=4, count=400, noise=0.15, seed=0):
    rng = np.random.default_rng(seed)
    centres, ids = normalize(rng.normal(size=[size, 32])), np.arange(count) % size
    return centres, normalize(centres[ids] + noise * rng.normal(size=[count, 32])), ids


def test_texts_refine_vague_names_only_where_they_cluster_by_them():
    centres, vectors, ids = clusters()
    names, unknown = normalize(centres + 0.35 * np.random.default_rng(1).normal(size=[4, 32])), np.full(400, -1)
    by_name = np.mean((vectors @ names.T).argmax(1) == ids)
    assert by_name < 0.9 and np.mean(labelling.from_names(names, vectors, unknown)(vectors).argmax(1) == ids) > 0.97

    topics = clusters(seed=2)[0][np.arange(400) // 100]
    mixed = normalize(3 * topics + vectors)
    names = normalize(centres - centres @ np.linalg.pinv(topics) @ topics)
    assert (labelling.from_names(names, mixed, unknown)(mixed).argmax(1) == (mixed @ names.T).argmax(1)).all()


def test_labels_overrule_names_that_mislead():
    centres, vectors, ids = clusters()
    known = np.where(np.arange(400) < 60, ids, -1)
    assert labelling.from_names(np.roll(centres, 1, 0), vectors, known) is None
    assert np.mean(labelling.from_names(centres, vectors, known)(vectors).argmax(1) == ids) > 0.97


def test_rows_cover_what_has_no_label_and_later_follow_doubt():
    _, vectors, ids = clusters(8, noise=0.05)
    unsure = np.full([400, 2], 0.5)
    assert sorted(ids[labelling.rows_to_label(vectors, unsure, 8, vectors[:0])]) == list(range(8))
    assert sorted(ids[labelling.rows_to_label(vectors, unsure, 5, vectors[:3])]) == [3, 4, 5, 6, 7]
    sure = np.where(np.arange(400)[:, None] < 370, [0.99, 0.01], 0.5)
    assert min(labelling.rows_to_label(vectors, sure, 6, vectors[:20])) >= 370


def test_names_alone_make_an_ordinary_classifier(source, data, tmp_path, caplog):
    rows = tickets(80)
    model = kb.BertClassifier.from_label_names(source, dict(zip("1234", NOUNS, strict=True)), rows.text)
    assert "the score is unknown" in caplog.text and not model.has_new_head()
    model.save_pretrained(tmp_path)
    found = kb.BertClassifier.from_pretrained(tmp_path).classify(rows.text)
    assert np.mean([NOUNS[int(name) - 1] for name in found] == rows.label) > 0.9
    with pytest.raises(kb.InputError, match="all-MiniLM-L6-v2"):
        kb.BertClassifier.from_label_names(data / "model", NOUNS)
    with pytest.raises(kb.InputError, match="'1' does not say what it means"):
        kb.BertClassifier.from_label_names(source, ["1", "2"])


def test_a_table_of_rows_to_label_can_be_filled_in_and_given_back(source, tmp_path, capsys, refused):
    rows = tickets(80)
    everything, first = write(rows[["id", "text"]], tmp_path / "all.csv"), tmp_path / "first"
    flags = {"init_checkpoint": source, "do_train": True, "label_names": ",".join(NOUNS), "select_to_label": 12}
    support.command("run_classifier", train_file=everything, output_dir=first, **flags)
    chosen = pd.read_csv(first / "to_label.csv")
    assert list(chosen) == ["id", "text", "label", "predicted_label"] and chosen.id.nunique() == 12
    assert chosen.label.isna().all() and set(chosen.predicted_label) == set(NOUNS)
    assert "/to_label.csv" in (first / ".gitignore").read_text()

    write(chosen.assign(label=[text.split()[0] for text in chosen.text]), first / "to_label.csv")
    assert "may have been filled in" in refused("run_classifier", train_file=everything, output_dir=first, **flags)
    both = f"{everything},{first / 'to_label.csv'}"
    support.command("run_classifier", train_file=both, output_dir=tmp_path / "next", num_train_epochs=2, **flags)
    assert set(pd.read_csv(tmp_path / "next/to_label.csv").text).isdisjoint(chosen.text)
    assert np.mean(kb.BertClassifier.from_pretrained(tmp_path / "next").classify(rows.text) == rows.label) > 0.9
    del flags["label_names"]
    assert "give --label_names" in refused("run_classifier", train_file=both, output_dir=tmp_path / "no", **flags)


@pytest.mark.parametrize(
    "name, text, expected",
    [
        ("names.txt", "\ufeffbilling\r\n\r\nbugs, crashes\r\n", {"billing": "", "bugs, crashes": ""}),
        ("pasted.txt", "```text\nbilling\nbugs\n```\n", {"billing": "", "bugs": ""}),
        ("names.csv", "Name;Description\nbilling;money\nbugs;\n", {"billing": "money", "bugs": ""}),
    ],
)
def test_names_from_a_file(name, text, expected, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_label_names(str(tmp_path / name)) == expected
    for wrong in (f"{tmp_path}/absent.csv", "bugs,Bugs"):
        with pytest.raises(kb.InputError, match="--label_names="):
            read_label_names(wrong)


def test_wrong_labels_are_found_with_their_lines_and_copies(source, tmp_path):
    rows = tickets(120)
    rows.loc[[8, 50], "label"] = ["dog", "fish"]
    rows.loc[51, ["text", "label"]] = [rows.text[0].upper(), "bird"]
    flags = {"train_file": write(rows, tmp_path / "t.csv"), "find_label_errors": True}
    support.command("run_classifier", init_checkpoint=source, output_dir=tmp_path / "out", **flags)
    found = pd.read_csv(tmp_path / "out/label_errors.csv", keep_default_na=False)
    assert found.probability.is_monotonic_increasing and not (tmp_path / "out/config.json").exists()
    columns = found[["id", "source_line", "likelier_label", "labels_of_copies"]].sort_values("id")
    assert columns.to_numpy().tolist() == [[108, 10, "cat", ""], [150, 52, "bird", ""], [151, 53, "cat", "cat"]]


def test_a_threshold_keeps_its_precision_on_new_rows(caplog):
    rng, kept = np.random.default_rng(0), []
    for _ in range(40):
        logits = rng.normal(0, 4, [6000, 3])
        ids = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        threshold = calibration.threshold_for(0.95, ids[:1000], logits[:1000])
        is_answered = special.softmax(logits[1000:], 1).max(1) >= threshold
        kept.append(np.mean((logits.argmax(1) == ids)[1000:][is_answered]))
    assert 0.95 < np.mean(kept) < 0.97 and np.mean(np.array(kept) >= 0.95) > 0.75
    assert calibration.threshold_for(0.95, rng.permutation(ids), logits) > 1 and "cannot show" in caplog.text


def test_the_interval_of_a_difference_covers_the_truth_95_times_in_100():
    rng, covered, score = np.random.default_rng(0), [], comparison.main_scores("classification", None, np.arange(3))
    for _ in range(100):
        true, difficulty = rng.integers(3, size=300), rng.random(300)
        ours = np.where(difficulty < 0.8, true, (true + 1) % 3)
        theirs = np.where(np.where(rng.random(300) < 0.7, difficulty, rng.random(300)) < 0.75, true, (true + 1) % 3)
        found = comparison.against(score, true, ours, theirs)
        covered.append(found["accuracy_difference_low"] <= 0.05 <= found["accuracy_difference_high"])
    assert 0.9 <= np.mean(covered) < 1


def test_a_run_hands_over_is_compared_with_a_baseline_and_gets_a_card(source, tmp_path, refused):
    rows, out = tickets(400), tmp_path / "out"
    rows.loc[rows.index % 5 == 0, "text"] = [
        f"the mat {first} {second}" for first in "abcdefgh" for second in "abcdefghij"
    ]
    old = kb.BertClassifier.from_pretrained(source, label_names=["dog", "cat"])
    old.head.set_weights([0 * old.head.kernel.numpy(), np.array([0.0, 1.0])])
    old.save_pretrained(tmp_path / "old")
    file = write(rows, tmp_path / "t.csv")
    flags = {"init_checkpoint": source, "output_dir": out, "train_file": file, "do_train": True, "do_eval": True}
    assert "needs 9208 training rows" in refused("run_classifier", target_precision=0.999, **flags)
    flags |= {"target_precision": 0.9, "baseline": tmp_path / "old", "do_predict": True, "predict_file": file}
    support.command("run_classifier", num_train_epochs=1, **flags)

    results, model = support.results_in(out), kb.BertClassifier.from_pretrained(out)
    assert results["eval_rows_in_training"] == 0 and 0.6 < results["eval_coverage"] < 1
    assert results["eval_precision"] > results["eval_accuracy"] and results["eval_baseline_accuracy"] == pytest.approx(
        0.25, abs=0.03
    )
    assert results["eval_accuracy_low"] < results["eval_accuracy"] < results["eval_accuracy_high"]
    assert 0 < results["eval_accuracy_difference_low"] < results["eval_accuracy_difference"]
    changes, mistakes = pd.read_csv(out / "eval_changes.csv"), pd.read_csv(out / "eval_mistakes.csv")
    assert set(changes.baseline) == {"cat"} and "cat" not in set(changes.predicted)
    assert (
        list(rows.text[mistakes.id - 100]) == list(mistakes.text) and (mistakes.source_line == mistakes.id - 98).all()
    )

    found = [name or "" for name in model.classify(rows.text)]
    is_sure = special.softmax(model.predict(rows.text, verbose=0), 1).max(1) >= model.threshold
    assert list(map(bool, found)) == is_sure.tolist() and not is_sure.all()
    assert pd.read_csv(out / "predictions.csv", keep_default_na=False).predicted_label.tolist() == found
    served = tf.saved_model.load(kb.export_saved_model(model, tmp_path / "export")).signatures["serving_default"]
    assert [name.decode() for name in served(text=tf.constant(rows.text))["label"].numpy()] == found

    card = ModelCard.load(out / "README.md")
    assert card.data.library_name == "keras" and '"coverage"' in card.text and '"bird"' in card.text
    assert str(tmp_path.parent) not in card.content and "the mat" not in card.content
    (out / "README.md").write_text(edited := card.content.replace("## Scores", "## Our scores"))
    support.command("run_classifier", output_dir=out, do_eval=True, eval_file=file)
    assert (out / "README.md").read_text() == edited


def test_a_named_class_with_no_label_yet_is_still_given():
    centres, vectors, ids = clusters()
    found = labelling.from_names(centres, vectors, np.where((np.arange(400) < 200) & (ids < 3), ids, -1))
    assert np.mean(found(vectors).argmax(1)[ids == 3] == 3) > 0.9


def test_minus_one_is_a_class_unless_the_names_leave_it_out(tmp_path):
    file = write(pd.DataFrame({"text": ["a", "b", "c", "d"], "category": [-1, 0, 1, None]}), tmp_path / "t.csv")
    for names, expected in [((), ["d"]), (["-1", "0", "1"], ["d"]), (["0", "1"], ["a", "d"])]:
        labelled, others = read_partly_labelled(file, Columns(), names)
        assert others.texts == (expected,) and labelled.label_column == others.label_column == "category"


def test_a_rerankers_mistakes_are_on_the_wrong_side_however_sure_it_is():
    true, logits = np.array([0.0, 0, 0, 1, 1]), np.array([-11.0, -9, 4, 10, 3])
    assert reports.for_scores([list("abcde")], true, logits).mistake_rows == [2]
    assert comparison.main_scores("regression", None, true)(true, logits) == pytest.approx({"auc": 5 / 6})


def test_with_many_labels_of_every_class_the_names_change_nothing(source):
    rows = tickets(120)
    names = sorted(set(rows.label))
    for count, is_untouched in {60: False, 80: True}.items():
        model = kb.BertClassifier.from_label_names(source, names, rows.text, rows.label.where(rows.index < count))
        assert model.has_new_head() == is_untouched
