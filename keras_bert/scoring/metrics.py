"""Scores for classification and regression. They include each GLUE task's official ones."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from sklearn import metrics

from keras_bert.scoring.calibration import calibration_error

Scores = dict[str, float]
_RESAMPLES = 500


class Verdicts(NamedTuple):
    """What scoring needs of each example's logits, in memory that does not grow with the classes."""

    predicted: np.ndarray
    confidence: np.ndarray
    loss: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, logits: np.ndarray) -> "Verdicts":
        logs = special.log_softmax(logits, 1)
        return cls(logits.argmax(1), np.exp(logs.max(1)), -logs[np.arange(len(labels)), labels])


def _f1(right: np.ndarray, true: np.ndarray, found: np.ndarray) -> float:
    """From counts, as the mean over the classes that occur on either side."""
    occurs = true + found > 0
    return float(np.mean(2 * right[occurs] / (true + found)[occurs])) if occurs.any() else 0.0


def accuracy_and_f1(labels: np.ndarray, predicted: np.ndarray, positive: int | None = None) -> Scores:
    """F1 is that of the `positive` class, or with none the mean over classes."""
    is_right, size = labels == predicted, max(labels.max(), predicted.max(), positive or 0) + 1
    counts = np.array([np.bincount(ids, minlength=size) for ids in (labels[is_right], labels, predicted)])
    return {"accuracy": float(is_right.mean()), "f1": _f1(*(counts if positive is None else counts[:, [positive]]))}


def class_scores(labels: np.ndarray, verdicts: Verdicts, num_classes: int, positive: int | None = None) -> Scores:
    predicted, confidence, losses = verdicts
    # scikit-learn's Matthews correlation makes a table of classes by classes.
    true, found = (np.bincount(each, minlength=num_classes) / len(each) for each in (labels, predicted))
    spread = np.sqrt((1 - true @ true) * (1 - found @ found))
    scores = {
        "loss": float(losses.mean()),
        **accuracy_and_f1(labels, predicted, positive),
        "matthews": float((np.mean(labels == predicted) - true @ found) / spread) if spread else 0.0,
        "calibration_error": calibration_error(labels == predicted, confidence),
    }
    if positive is not None and (labels == positive).any():
        odds = np.log(np.expm1(np.clip(losses.astype(float), 1e-30, 700)))  # Against the true class.
        ranked = np.where(labels == positive, -odds, odds)
        scores["average_precision"] = float(metrics.average_precision_score(labels == positive, ranked))
    return scores


def within_threshold(labels: np.ndarray, verdicts: Verdicts, threshold: float) -> Scores:
    """The share of the rows that are answered, and the share of those that is right."""
    is_right = (verdicts.predicted == labels)[verdicts.confidence >= threshold]
    return {"coverage": len(is_right) / len(labels)} | ({"precision": float(is_right.mean())} if len(is_right) else {})


def micro_and_macro_f1(wanted: np.ndarray, found: np.ndarray) -> Scores:
    counts = np.array([flags.sum(0) for flags in (wanted & found, wanted, found)])
    return {"f1": _f1(*counts.sum(1, keepdims=True)), "macro_f1": _f1(*counts)}


def multi_label_scores(labels: np.ndarray, logits: np.ndarray) -> Scores:
    """`f1` is micro-averaged. Accuracy counts single decisions, and exact match whole rows."""
    right = (logits > 0) == (labels > 0.5)
    return {
        **micro_and_macro_f1(labels > 0.5, logits > 0),
        "exact_match": float(right.all(1).mean()),
        "accuracy": float(right.mean()),
        "loss": float(np.mean(np.logaddexp(0, logits) - labels * logits)),
    }


def error_and_pearson(labels: np.ndarray, predicted: np.ndarray) -> Scores:
    scores = {"loss": float(np.mean((predicted - labels) ** 2))}
    with warnings.catch_warnings(action="ignore"):  # Of a constant, whose correlation is NaN.
        return scores | ({"pearson": float(np.corrcoef(labels, predicted)[0, 1])} if len(labels) > 1 else {})


def auc(labels: np.ndarray, predicted: np.ndarray) -> Scores:
    """For labels of 0 and 1. It asks only for the right order, so it suits a reranker's logits."""
    return {"auc": float(metrics.roc_auc_score(labels, predicted)) if np.ptp(labels) else np.nan}


def regression_scores(labels: np.ndarray, predicted: np.ndarray) -> Scores:
    scores = error_and_pearson(labels, predicted)
    if len(labels) < 2:
        return scores
    if set(labels) == {0, 1}:
        scores |= auc(labels, predicted)
    with warnings.catch_warnings(action="ignore"):
        return scores | {"spearman": float(stats.spearmanr(labels, predicted).statistic)}


def intervals(score: Callable[[np.ndarray], Scores], count: int) -> Scores:
    """95% intervals by the bootstrap, as NAME_low and NAME_high. `score` takes numbers of rows, below `count`."""
    rng = np.random.default_rng(0)
    resampled = [score(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    with warnings.catch_warnings(action="ignore"):
        ends = {name: np.nanquantile([each[name] for each in resampled], [0.025, 0.975]) for name in resampled[0]}
    return {
        f"{name}_{side}": float(end) for name in ends for side, end in zip(("low", "high"), ends[name], strict=True)
    }
