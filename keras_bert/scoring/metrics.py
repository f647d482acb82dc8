"""Scores for classification and regression. They include each GLUE task's official ones."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from sklearn import metrics

from keras_bert.scoring.calibration import calibration_error


class Verdicts(NamedTuple):
    """What scoring needs of each example's logits, in memory that does not grow with the classes."""

    predicted: np.ndarray
    confidence: np.ndarray
    loss: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, logits: np.ndarray) -> "Verdicts":
        logs = special.log_softmax(logits, 1)
        return cls(logits.argmax(1), np.exp(logs.max(1)), -logs[np.arange(len(labels)), labels])


def class_scores(labels: np.ndarray, verdicts: Verdicts, num_classes: int) -> dict[str, float]:
    """F1 is that of the second class if there are two, and otherwise the mean over classes."""
    right, average = verdicts.predicted == labels, "binary" if num_classes == 2 else "macro"
    with warnings.catch_warnings(action="ignore"):  # A model that predicts one class scores 0, which says enough.
        return {
            "loss": float(verdicts.loss.mean()),
            "accuracy": float(right.mean()),
            "f1": float(metrics.f1_score(labels, verdicts.predicted, average=average)),
            "matthews": float(metrics.matthews_corrcoef(labels, verdicts.predicted)),
            "calibration_error": calibration_error(right, verdicts.confidence),
        }


def multi_label_scores(labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """Accuracy counts single decisions, exact match whole rows, and F1 is micro-averaged."""
    right = (logits > 0) == (labels > 0.5)
    return {
        "loss": float(np.mean(np.logaddexp(0, logits) - labels * logits)),
        "accuracy": float(right.mean()),
        "exact_match": float(right.all(1).mean()),
        "f1": float(metrics.f1_score((labels > 0.5).ravel(), (logits > 0).ravel(), zero_division=0)),
    }


def regression_scores(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    scores = {"loss": float(np.mean((predicted - labels) ** 2))}
    if len(labels) < 2:
        return scores
    if set(labels) == {0, 1}:
        scores["auc"] = float(metrics.roc_auc_score(labels, predicted))
    with warnings.catch_warnings(action="ignore"):
        pearson, spearman = stats.pearsonr(labels, predicted), stats.spearmanr(labels, predicted)
    return scores | {"pearson": float(pearson.statistic), "spearman": float(spearman.statistic)}
