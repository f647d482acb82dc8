"""The automatic recipe on every kind of label, in any units and any form, and going on from a trained model."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn import linear_model, metrics

import keras_bert as kb
from keras_bert.datafiles.label_cells import marked_as_positive
from keras_bert.models import cross_encoders
from keras_bert.training import linear, recipe, training_data
from tests import support
from tests.training.test_recipe import NOUNS, identity, nouns, start, table  # noqa: F401 (a fixture)

# ruff: noqa: F811


def trained(start, x, y=None, epochs=1, class_weight=None, **settings):
    keras.utils.set_random_seed(0)
    model = kb.BertClassifier.from_pretrained(start, **settings)
    model.compile()
    model.fit(x, y, epochs=epochs, class_weight=class_weight, verbose=0)
    return model


@pytest.mark.parametrize("kind", ["classification", "multi_label", "regression"])
def test_the_linear_model_is_scikit_learns(kind):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=[4000, 5]), rng.uniform(0.5, 1.5, 4000)
    logits = features @ rng.normal(size=[5, 3]) + 1 + rng.gumbel(size=[4000, 3])
    unit = (features - features.mean(0)) / np.linalg.norm(features - features.mean(0), axis=1).mean()
    judge = linear_model.LogisticRegression(C=0.1)
    if kind == "classification":
        targets, expected = np.eye(3)[logits.argmax(1)], judge.fit(unit, logits.argmax(1), weights).predict_proba(unit)
    elif kind == "multi_label":
        targets = logits[:, :1] > 2
        expected = judge.fit(unit, targets[:, 0], weights).predict_proba(unit)[:, 1:]
    else:
        targets, expected = logits, linear_model.Ridge(10).fit(unit, logits, weights).predict(unit)
    labels = linear.LabelMatrix(kind, targets.astype(np.float32), weights)
    np.testing.assert_allclose(labels.predicted(linear.fit(features, labels, 0.1)(features)), expected, atol=0.02)


class Batches(keras.utils.PyDataset):
    def __init__(self, texts, y):
        super().__init__()
        self.texts, self.y = texts, y

    def __len__(self):
        return len(self.texts) // 32

    def __getitem__(self, index):
        return self.texts[32 * index :][:32], self.y[32 * index :][:32]


FORMS = {
    "lists": lambda texts, y: (texts, y.tolist()),
    "dataset": lambda texts, y: (tf.data.Dataset.from_tensor_slices((texts, y)), None),
    "filtered": lambda texts, y: (tf.data.Dataset.from_tensor_slices((texts, y)).filter(lambda *_: True), None),
    "pydataset": lambda texts, y: (Batches(texts, y), None),
}


@pytest.mark.quick("soft-filtered", "scores-lists", "several-pydataset")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["ids", "soft", "several", "scores"])
def test_a_tiny_model_beats_the_constant_answer(start, kind, form):
    rng = random.Random(kind + form)
    unit, offset = 10 ** rng.uniform(-5, 6), rng.uniform(-50, 50)
    texts, names = nouns(64)
    ids = np.array([NOUNS.index(name) for name in names])
    y = {
        "ids": ids,
        "soft": 0.8 * np.eye(4)[ids] + 0.05,
        "several": np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 0, 1.0]])[ids],
        "scores": (ids + offset) * float(unit),
    }[kind]
    settings = {"num_labels": {"several": 3, "scores": 1}.get(kind, 4), "multi_label": kind == "several"}
    model = trained(start, *FORMS[form](texts, y), epochs=None, **settings)
    logits = model.predict(texts, verbose=0)
    assert model.plan.head_start == recipe.PROBE and model.optimizer.iterations.numpy() == 40
    if kind == "scores":
        assert metrics.r2_score(y, logits[:, 0]) > 0.6
    else:
        assert np.mean((logits > 0) == y if kind == "several" else logits.argmax(1) == ids) > 0.9


def test_scores_in_any_units_train_as_standardised_ones_do_and_are_stored_in_the_users(start, tmp_path):
    texts, names = nouns()
    scores = np.array([NOUNS.index(name) for name in names], float)
    scores = (scores - scores.mean()) / scores.std()
    expected = trained(start, texts, scores, 6, num_labels=1).classify(texts)
    flags = {"init_checkpoint": start, "do_train": True, "num_train_epochs": 6, "random_seed": 0}
    file = table(tmp_path / "t.jsonl", text=texts, label=5000 + 1000 * scores)
    support.command("run_classifier", train_file=file, output_dir=tmp_path / "out", **flags)
    found = kb.BertClassifier.from_pretrained(tmp_path / "out").classify(texts)
    np.testing.assert_allclose((np.array(found) - 5000) / 1000, expected, atol=5e-3)

    again = trained(tmp_path / "out", texts, scores / 100)
    assert metrics.r2_score(scores / 100, again.classify(texts)) > 0.6


def test_the_loss_follows_the_data_of_each_fit(start):
    texts, names = nouns()
    pairs, verdicts = (texts, texts), np.array([name == "cat" for name in names], float)
    model = kb.BertClassifier.from_pretrained(start, num_labels=1, text_pairs=True)
    model.head.kernel.assign_add(np.full(model.head.kernel.shape, 0.01))
    model.compile()
    model.fit(pairs, verdicts, epochs=1, verbose=0)
    assert model.plan.loss == "binary_crossentropy"
    model.fit(pairs, 80 + 10 * verdicts, epochs=1, verbose=0)
    assert model.plan.loss is None and all(70 < score < 95 for score in model.classify(pairs))


def test_rare_labels_are_given_and_a_logit_above_0_chooses_them_everywhere(start, tmp_path):
    texts = [
        f"{noun} {noun} {word}"
        for noun, count in {"cat": 4, "dog": 6, "fish": 90}.items()
        for word in "abcdefghij"[:2] * (count // 2)
    ]
    labels = [[noun] if (noun := text.split()[0]) != "fish" else [] for text in texts]
    file = table(tmp_path / "t.jsonl", text=texts, label=labels)
    flags = {"train_file": file, "eval_file": file, "do_train": True, "do_eval": True, "num_train_epochs": 1}
    support.command("run_classifier", init_checkpoint=start, output_dir=tmp_path / "out", keep_best=True, **flags)
    results, model = support.results_in(tmp_path / "out"), kb.BertClassifier.from_pretrained(tmp_path / "out")
    assert results["eval_f1"] == results["eval_macro_f1"] == 1 and model.classify(texts) == labels
    assert (model.predict(texts, verbose=0) > 0).tolist() == [["cat" in own, "dog" in own] for own in labels]


def test_balanced_weights_reach_the_probe_and_several_labels(start):
    texts, labels = ["a cat"] * 50 + ["a dog"] * 50, [1] * 5 + [0] * 95
    model = kb.BertClassifier.from_pretrained(start, num_labels=2)
    model.encoder.freeze(-1)
    model.compile(learning_rate=0.0)
    model.fit(texts, labels, epochs=1, class_weight="balanced", verbose=0)
    of_cats = (5 / 5) / (5 / 5 + 45 / 95)
    assert special.softmax(model.predict(["a cat"], verbose=0))[0, 1] == pytest.approx(of_cats, abs=0.03)

    feeder = kb.BertClassifier.from_pretrained(start, num_labels=2, multi_label=True).feeder()
    rows = feeder.rows(training_data.Data(["a"] * 4, [[1, 0], [1, 0], [1, 1], [0, 0]]))
    np.testing.assert_allclose(feeder.weighing("balanced", rows).weigh(rows).weights, [2 / 3, 2 / 3, 2, 1])


@pytest.mark.parametrize(
    "names, positive",
    [
        (["0", "1"], "1"),
        (["-1", "1"], "1"),
        (["Yes", "no"], "Yes"),
        (["not_spam", "spam"], "spam"),
        (["toxic", "non-toxic"], "toxic"),
        (["fraud", "ok"], None),
        (["1", "2"], None),
        (["note", "letter"], None),
    ],
)
def test_a_name_can_mark_the_positive_label(names, positive):
    assert marked_as_positive(names) == positive


def test_scores_follow_the_rarer_of_two_classes_unless_told(start, tmp_path, capsys, refused):
    texts, labels = ["a cat"] * 6 + ["a dog"] * 34, ["fraud"] * 5 + ["ok"] * 34 + ["fraud"]
    file = table(tmp_path / "t.jsonl", text=texts, label=labels)
    flags = {"init_checkpoint": start, "output_dir": tmp_path / "out", "eval_file": file, "do_eval": True}
    support.command("run_classifier", train_file=file, do_train=True, num_train_epochs=1, **flags)
    assert "positive label, 'fraud'" in capsys.readouterr().err
    model = kb.BertClassifier.from_pretrained(tmp_path / "out")
    found, probabilities = model.classify(texts), special.softmax(model.predict(texts, verbose=0), 1).round(5)
    for column, name in enumerate(["fraud", "ok"]):
        results = support.results_in(tmp_path / "out")
        assert results["eval_f1"] == pytest.approx(metrics.f1_score(labels, found, pos_label=name))
        expected = metrics.average_precision_score(np.equal(labels, name), probabilities[:, column])
        assert results["eval_average_precision"] == pytest.approx(expected)
        support.command("run_classifier", positive_label="OK", **flags)
    assert "positive_label must be one of two" in refused("run_classifier", positive_label="spam", **flags)


def only(*wanted):
    rows = [row for row in zip(*nouns(), strict=True) if row[1] in wanted]
    return [text for text, _ in rows], [label for _, label in rows]


def test_going_on_keeps_every_class_by_name_and_adds_the_new(start, tmp_path, capsys):
    first = trained(start, *only("cat", "dog", "bird"), label_names=["dog", "cat", "bird"])
    first.save_pretrained(tmp_path / "first")
    texts, labels = only("Cat", "cat", "fish")
    file = table(tmp_path / "t.jsonl", text=texts, label=[label.title() for label in labels])
    support.command(
        "run_classifier",
        init_checkpoint=tmp_path / "first",
        output_dir=tmp_path / "out",
        train_file=file,
        do_train=True,
        learning_rate=1e-4,  # A random encoder this small has nothing to hold on to at its own rate.
    )
    said, model = capsys.readouterr().err, kb.BertClassifier.from_pretrained(tmp_path / "out")
    assert "keeps dog, cat, bird. New: Fish. Dropped: none" in said and "are not trained: dog, bird" in said
    assert "to tell the new Fish from dog, bird." in said
    assert [name.lower() for name in model.classify(nouns()[0])] == nouns()[1]
    dog, bird = model.head.bias.numpy()[[0, 2]] - first.head.bias.numpy()[[0, 2]]
    assert dog == pytest.approx(bird, abs=1e-5) and dog >= 0

    fewer = kb.BertClassifier.from_pretrained(tmp_path / "first", label_names=["bird", "dog"])
    np.testing.assert_array_equal(fewer.head.kernel, first.head.kernel.numpy()[:, [2, 0]])
    assert kb.BertClassifier.from_pretrained(tmp_path / "first", label_names=["good", "bad"]).has_new_head()


@pytest.mark.parametrize("handicap", [20, -20])
def test_a_class_that_the_file_lacks_is_raised_as_far_as_the_examples_allow(start, handicap):
    model = trained(start, *only("cat", "dog", "bird"), label_names=["cat", "dog", "bird", "fish"])
    model.head.bias.assign_sub([0, 0, handicap, 0])
    before, (texts, labels) = model.head.bias.numpy(), only("cat", "dog")
    model.compile(learning_rate=1e-5)
    for _ in range(2):  # Going on again must not raise it further.
        model.fit(texts, labels, epochs=1, verbose=0)
        if handicap > 0:
            assert model.classify([*texts, *only("bird")[0]]) == [*labels, *only("bird")[1]]
            cat, dog, bird, _ = model.predict(texts, verbose=0).T
            safe_margin = np.median(abs(cat - dog)) / np.sqrt(len(texts) / 2)
            assert np.quantile(np.maximum(cat, dog) - bird, 0.2 / 4) == pytest.approx(safe_margin, abs=0.01)
        else:
            assert model.head.bias.numpy()[2] == pytest.approx(before[2], abs=0.01)
    assert model.head.bias.numpy()[3] == pytest.approx(before[3], abs=0.01)  # It has never had an example.


def test_a_tagger_keeps_the_types_that_it_is_not_shown(start, tmp_path, caplog):
    first = kb.BertTagger.from_pretrained(start, label_names=["O", "B-PER", "B-LOC"])
    first.save_pretrained(tmp_path)
    assert kb.BertTagger.from_pretrained(tmp_path, label_names=["O", "B-BRAND"]).has_new_head()
    assert "The head is new, and drops O, B-PER, B-LOC." in caplog.text
    model = kb.BertTagger.from_pretrained(tmp_path, label_names=["O", "B-ORG", "B-LOC", "B-PER"])
    model.compile(weight_decay=0.0)
    model.fit([["ada", "sat", "film"]], [["B-PER", "O", "B-ORG"]], epochs=3, verbose=0)
    assert "to tell the new B-ORG from B-LOC." in caplog.text
    kernel, before = model.head.kernel.numpy(), first.head.kernel.numpy()
    assert (kernel[:, 2] == before[:, 2]).all() and kernel[:, 1].any()
    assert 0 < np.abs(kernel[:, 3] - before[:, 1]).max() < 0.05


def tagged(*wanted):
    sentences = [f"{lead} {noun} sat".split() for lead in ["", "the", "the film"] * 5 for noun in wanted]
    return sentences, [[f"B-{word}" if word in NOUNS else "O" for word in words] for words in sentences]


@pytest.mark.parametrize("form", ["lists", "dataset"])
def test_a_tagger_learns_a_new_type_from_few_updates(start, tmp_path, form):
    keras.utils.set_random_seed(0)
    first = kb.BertTagger.from_pretrained(start, label_names=["O", "B-cat", "B-dog"])
    first.compile(learning_rate=1e-2)
    first.fit(*tagged("cat", "dog"), batch_size=8, verbose=0)
    first.save_pretrained(tmp_path)
    model = kb.BertTagger.from_pretrained(tmp_path, label_names=[*first.label_names, "B-fish"])
    model.compile(learning_rate=1e-5)
    data = tagged("cat", "fish")
    if form == "dataset":
        data = [tf.data.Dataset.from_tensor_slices(tuple(map(tf.ragged.constant, data))).ragged_batch(8)]
    model.fit(*data, epochs=1, verbose=0)
    sentences, tags = tagged("cat", "dog", "fish")
    assert model.tag_words(sentences) == tags


@pytest.mark.quick("command-slip")
@pytest.mark.parametrize("inside, unit", [(1, "word"), (3, "piece")], ids=["slip", "many"])
@pytest.mark.parametrize("way", ["python", "command"])
def test_a_tagger_of_words_keeps_to_them_if_its_new_spans_do(start, tmp_path, way, inside, unit):
    kb.BertTagger.from_pretrained(start, label_names=["O", "B-A", "I-A"]).save_pretrained(first := tmp_path / "first")
    texts, spans = ["the unaffable cat"] * 10, [[[4, 6, "A"]]] * inside + [[[4, 13, "A"]]] * (10 - inside)
    if way == "command":
        file = table(tmp_path / "t.jsonl", text=texts, label=spans)
        flags = {"init_checkpoint": first, "output_dir": tmp_path / "out", "num_train_epochs": 1}
        for _ in range(2):  # A finished job is the same job.
            support.command("run_tagger", train_file=file, do_train=True, **flags)
        model = kb.BertTagger.from_pretrained(tmp_path / "out")
    else:
        model = kb.BertTagger.from_pretrained(first)
        model.compile()
        model.fit(texts, spans, epochs=1, verbose=0)
    assert model.unit == unit


def test_a_sample_of_tokens_pairs_each_output_with_its_label(start, monkeypatch):
    monkeypatch.setattr(training_data, "MOST_EXAMPLES", 60)
    words = ["the", "unaffable", *NOUNS]  # Each is its own tag.
    rng = random.Random(0)
    sentences = [rng.choices(words, k=rng.randint(1, 30)) for _ in range(20)]
    model = kb.BertTagger.from_pretrained(start, label_names=words, max_seq_length=16)
    rows = model.feeder().rows(training_data.Data(sentences, sentences))
    sample = training_data.TrainingData(model.feeder(), rows).sample

    def token_ids(inputs):
        return inputs["input_word_ids"]

    first_tokens = np.array([ids[0] for ids in model.tokenizer(words).to_list()])
    assert 18 < len(sample.labels.targets) < sum(map(len, sentences)) / 2
    assert sample.outputs(model, instead=token_ids).tolist() == first_tokens[sample.labels.targets.argmax(1)].tolist()


def test_a_class_that_the_first_fit_or_the_sample_lacks_is_learned(start, monkeypatch):
    model = trained(start, *only("cat", "dog", "bird"), label_names=NOUNS)
    assert "fish" not in model.classify(nouns()[0])
    model.fit(*nouns(), epochs=2, verbose=0)
    assert model.classify(nouns()[0]) == nouns()[1]

    monkeypatch.setattr(training_data, "MOST_EXAMPLES", 10)
    rows = model.feeder().rows(training_data.Data(["a"] * 1000, ["cat"] * 999 + ["fish"]))
    sample = training_data.TrainingData(model.feeder(), rows).sample
    assert len(sample.labels.targets) < 30 and sample.is_absent.tolist() == [False, True, True, False]


@pytest.mark.quick("scores")
@pytest.mark.parametrize(
    "settings, labels",
    [
        ({"num_labels": 1}, [100.0, 300.0]),
        ({"num_labels": 2}, [0, 1]),
        ({"num_labels": 2, "multi_label": True}, [[0, 1], [1, 0]]),
    ],
    ids=["scores", "classes", "several"],
)
def test_a_model_that_is_no_better_than_a_constant_says_so(start, settings, labels, caplog):
    trained(start, ["a cat", "a cat"] * 8, labels * 8, None, **settings)
    assert "the same answer for every text has" in caplog.text and "Check that the labels belong" in caplog.text
    caplog.clear()
    trained(start, ["a cat", "dog dog"] * 8, labels * 8, None, **settings)
    assert "undertrained" not in caplog.text


def test_few_pairs_first_learn_the_cosine_if_it_explains_their_scores(start, monkeypatch):
    monkeypatch.setattr(cross_encoders, "_MADE_UP_PAIRS", 1280)
    rng = random.Random(0)
    pairs = tuple([" ".join(rng.choices(NOUNS, k=1) * 4) for _ in range(40)] for _ in range(2))
    cosines = np.multiply(*map(kb.BertEmbedder.from_pretrained(start, normalize=True).embed, pairs)).sum(1)
    model = kb.BertClassifier.from_pretrained(start, num_labels=1, text_pairs=True, **support.NO_DROPOUT)
    for scores, is_taught in [(rng.sample(list(cosines), 40), False), (100 * cosines, True)]:
        rows = model.feeder().rows(training_data.Data(pairs, scores))
        assert (
            cross_encoders.learn_the_cosine(model, training_data.TrainingData(model.feeder(), rows).sample) == is_taught
        )
        assert model.has_new_head() != is_taught
    assert np.corrcoef(cosines, model.classify(pairs))[0, 1] > 0.5


@pytest.mark.parametrize(("shift", "is_used"), [(0, True), (1, False)])
def test_the_names_of_classes_start_the_probe_only_if_they_fit_their_texts(start, caplog, shift, is_used):
    names = [NOUNS[(index + shift) % 4] for index in range(4)]
    texts = [f"{noun} {noun} {word}" for noun, word in zip(NOUNS * 2, support.WORDS[6:14], strict=True)]
    with caplog.at_level("INFO"):
        model = trained(start, texts, names * 2, label_names=NOUNS)
    assert ("names of the classes help" in caplog.text) == is_used
    assert model.classify([f"{noun} {noun}" for noun in NOUNS]) == names


def test_descriptions_start_the_probe_where_every_row_has_a_label(start, tmp_path, capsys):
    texts = [f"{noun} {noun} {word}" for noun, word in zip(NOUNS * 2, support.WORDS[6:14], strict=True)]
    flags = {"train_file": table(tmp_path / "t.jsonl", text=texts, label=list("0123") * 2), "do_train": True}
    names = table(tmp_path / "names.jsonl", name=list("0123"), description=NOUNS)
    support.command("run_classifier", init_checkpoint=start, output_dir=tmp_path / "out", label_names=names, **flags)
    assert "names of the classes help" in capsys.readouterr().err


def test_a_model_of_pairs_refuses_single_texts_however_they_come(start):
    model, texts = kb.BertClassifier.from_pretrained(start, num_labels=2, text_pairs=True), ["cat", "dog"]
    dataset = tf.data.Dataset.from_tensor_slices(texts)
    for call in (model.predict, model.classify):
        for x in (texts, np.array(texts), dataset):
            with pytest.raises(kb.InputError, match="reads pairs"):
                call(x)
    with pytest.raises(kb.InputError, match="reads pairs"):
        model.evaluate(texts, [0, 1])


def test_a_tag_that_had_no_example_at_first_can_be_learned_later(start):
    model = kb.BertTagger.from_pretrained(start, label_names=["O", "B-PET", "B-WILD"])
    for words, tags in (["the", "cat"], ["O", "B-PET"]), (["the", "cat", "bird"], ["O", "B-PET", "B-WILD"]):
        model.compile(learning_rate=2e-3)
        model.fit([words] * 32, [tags] * 32, epochs=30, verbose=0)
    assert model.tag_words([words]) == [tags]
