"""How well probabilities match the share of right answers, and the temperature and thresholds to give them."""

import logging
import math

import numpy as np
from scipy import optimize, special, stats

from keras_bert.errors import InputError

logger = logging.getLogger(__name__)

_BINS = 15
_NEVER = 1.01  # A threshold that no probability reaches.
_DOUBT = 0.1  # The chance that a precision is lower than its bound.


def calibration_error(is_right: np.ndarray, confidence: np.ndarray) -> float:
    """The gap between confidence and accuracy of the top label, averaged over equal bins of confidence."""
    bins = np.clip(np.ceil(confidence * _BINS).astype(int) - 1, 0, _BINS - 1)
    gaps = np.bincount(bins, confidence - is_right)
    return float(np.abs(gaps).sum() / len(is_right))


def temperature(targets: np.ndarray, logits: np.ndarray) -> float:
    """What to divide logits by for the least cross-entropy (Guo et al., 2017). Both are [examples, classes].

    As in Platt's scaling, one example's worth of doubt is spread over the targets, or a set with no mistake would ask
    for certainty.
    """
    doubt = 1 / (len(targets) + 2)
    softened = (1 - doubt) * targets + doubt / targets.shape[1]

    def loss(log_temperature: float) -> float:
        return -float(np.sum(softened * special.log_softmax(logits.astype(float) / np.exp(log_temperature), 1)))

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))


def temperature_of(labels: np.ndarray, logits: np.ndarray, multi_label: bool) -> float:
    """For class ids, probabilities or several labels. Each of several is a choice between no and yes."""
    if multi_label:
        targets = np.stack([1 - labels.ravel(), labels.ravel()], 1)
        return temperature(targets, np.stack([np.zeros(logits.size), logits.ravel()], 1))
    return temperature(labels[:, None] == np.arange(logits.shape[1]) if labels.ndim == 1 else labels, logits)


def label_thresholds(targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """For each label, the logit above which it is given as often as it occurs. Both are [examples, labels].

    That balances precision and recall, and unlike the best F1 it can be found on the rows that were trained on.
    """
    ranked, counts, columns = -np.sort(-logits, 0), targets.sum(0).astype(int), np.arange(targets.shape[1])
    between = (ranked[counts - 1, columns] + ranked[counts % len(targets), columns]) / 2
    return np.where((counts > 0) & (counts < len(targets)), between, 0)


def fewest_rows_for(precision: float) -> int:
    """To show that precision, even if all of them are right."""
    if not 0 < precision < 1:
        raise InputError(f"target_precision must be between 0 and 1, but is {precision}.")
    return math.ceil(math.log(_DOUBT) / math.log(precision))


def threshold_for(precision: float, targets: np.ndarray, logits: np.ndarray) -> float:
    """The lowest probability from which answers have that precision, by Clopper and Pearson's lower bound."""
    confidence = special.softmax(logits, 1).max(1)
    is_right = logits.argmax(1) == (targets if targets.ndim == 1 else targets.argmax(1))
    order = np.argsort(-confidence, kind="stable")
    right, ranked = np.cumsum(is_right[order]), confidence[order]
    bounds = stats.beta.ppf(_DOUBT, right.clip(1e-9), np.arange(len(right)) + 2 - right)
    can_end = np.append(ranked[1:] < ranked[:-1], True)  # No threshold comes between two that are equal.
    if not len(enough := np.flatnonzero((bounds >= precision) & can_end)):
        logger.warning(
            "These %d rows cannot show a precision of %g at any threshold, so the model will give no label at all. "
            "Calibrate on more rows, or for a lower target.",
            *(len(targets), precision),
        )
        return _NEVER
    threshold = float(ranked[enough[-1]]) - 1e-6  # That row stays above it, however its batch is rounded.
    logger.info(
        "The threshold is %.4f, and lets %d of %d rows be answered. It holds for texts of the known classes.",
        *(threshold, enough[-1] + 1, len(targets)),
    )
    return threshold
