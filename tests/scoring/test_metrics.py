import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

from keras_bert.datafiles import squad
from keras_bert.scoring import answers, entities, metrics
from tests import support


@pytest.mark.parametrize(
    "name, exact_match, f1",
    [
        ("v1.1_bert_ensemble", 86.206, 92.196),
        ("v1.1_match_lstm_boundary_ensemble", 67.635, 76.756),
        ("v2.0_bert_single", 78.742, 81.775),
        ("v2.0_bidaf_self_attention_elmo", 65.704, 67.876),
    ],
)
def test_published_squad_predictions_get_their_scores(name, exact_match, f1):
    questions = squad.read_squad(support.shared(f"data/squad_{name[:4]}/dev-{name[:4]}.json"))
    predictions = json.loads(gzip.decompress(support.shared(f"data/squad_predictions/{name}.json.gz").read_bytes()))
    assert answers.score(questions, predictions) == pytest.approx(
        {"exact_match": exact_match / 100, "f1": f1 / 100}, abs=6e-6
    )


def test_the_best_threshold_is_the_best_of_all():
    rng = np.random.default_rng(0)
    questions = [squad.Question(str(i), "", "", (("red cat", 0),) if i % 3 else ()) for i in range(30)]
    spans = {q.id: rng.choice(["red cat", "cat", "dog"]) for q in questions}
    odds = {q.id: float(rng.integers(0, 8) + 3 * (not q.answers)) for q in questions}

    def f1(threshold):
        return answers.score(questions, {key: span if odds[key] <= threshold else "" for key, span in spans.items()})[
            "f1"
        ]

    threshold, best = answers.best_threshold(questions, spans, odds)
    assert best == pytest.approx(max(map(f1, range(-1, 12)))) == f1(threshold)


TAGS = st.sampled_from(["O", "B-A", "I-A", "B-B", "I-B", "E-A", "S-A"])


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=8), min_size=1, max_size=6))
def test_entity_scores_agree_with_seqeval(sentences):
    true, predicted = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    scores = entities.score(true, predicted)
    for name in ("precision", "recall", "f1", "accuracy"):
        assert scores[name] == pytest.approx(getattr(seqeval, f"{name}_score")(true, predicted))


def test_multi_label_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(0, 2, (50, 3)), rng.normal(size=(50, 3))
    expected = {
        "loss": sklearn.log_loss(labels.ravel(), 1 / (1 + np.exp(-logits.ravel()))),
        "accuracy": 1 - sklearn.hamming_loss(labels, logits > 0),
        "exact_match": sklearn.accuracy_score(labels, logits > 0),
        "f1": sklearn.f1_score(labels, logits > 0, average="micro"),
        "macro_f1": sklearn.f1_score(labels, logits > 0, average="macro"),
    }
    assert metrics.multi_label_scores(labels, logits) == pytest.approx(expected)


def test_glue_scores():
    labels, logits = np.array([1, 1, 1, 0, 0]), np.log([[0.2, 0.8]] * 2 + [[0.8, 0.2]] * 3)
    scores = metrics.class_scores(labels, metrics.Verdicts.of(labels, logits), 2, positive=1)
    loss = -(4 * np.log(0.8) + np.log(0.2)) / 5
    assert scores == pytest.approx(
        {
            "accuracy": 0.8,
            "f1": 0.8,
            "matthews": 4 / 6,
            "loss": loss,
            "calibration_error": 0,
            "average_precision": 2 / 3 + 1 / 3 * 3 / 5,
        },
        abs=1e-6,
    )
    scores = metrics.regression_scores(np.array([1.0, 2, 3]), np.array([1.0, 2, 9]))
    assert scores == pytest.approx({"loss": 12, "spearman": 1, "pearson": 8 / np.sqrt(76)})
