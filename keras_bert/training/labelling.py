"""What frozen vectors say when labels are missing or wrong: classes from names, rows to label, and rows to doubt."""

import logging
import warnings

import numpy as np
from scipy import special
from sklearn.cluster import KMeans
from sklearn.metrics import cohen_kappa_score
from sklearn.preprocessing import normalize

from keras_bert.cores import one_blas_thread
from keras_bert.datafiles.label_cells import CLASSES
from keras_bert.training import linear
from keras_bert.training.linear import LabelMatrix, Linear

logger = logging.getLogger(__name__)

_TEMPERATURE, _PULL, _ROUNDS = 0.03, 0.3, 10  # Of soft k-means on cosines. Each centre is pulled back to its name.
_LEAST_TEXTS = 5  # For each class, to refine it.
_LEAST_KAPPA = 0.4  # Clusters that agree less with the names have found something else in the texts, such as topics.
_LEAST_TO_JUDGE = 30  # Labels.
_C, _FOLDS, _STAND_INS = 10, 5, 3
_PRIOR = 1 / 3  # How much of its sureness a model from names keeps when it meets labels.
_ENOUGH_FOR_DOUBT = 10  # Labels for each class.
_CANDIDATES = 5  # For each row that is chosen by doubt.


def one_hot(ids: np.ndarray, size: int) -> LabelMatrix:
    return LabelMatrix(CLASSES, (ids[:, None] == np.arange(size)).astype(np.float32), np.ones(len(ids)))


def _refined(names: np.ndarray, vectors: np.ndarray, ids: np.ndarray) -> Linear:
    """Soft k-means on centred vectors, from the names. A row that has a label keeps it."""
    mean, known = vectors.mean(0), ids >= 0
    centred = normalize(vectors - mean)
    centres = anchors = normalize(names - names.mean(0))
    for _ in range(_ROUNDS):
        shares = special.softmax(centred @ centres.T / _TEMPERATURE, 1)
        shares[known] = one_hot(ids[known], len(names)).targets
        centres = normalize(normalize(shares.T @ centred) + _PULL * anchors)
    kernel = centres.T / _TEMPERATURE / linear.mean_length(vectors)
    return Linear(kernel, -mean @ kernel)


def from_names(names: np.ndarray, vectors: np.ndarray, ids: np.ndarray) -> Linear | None:
    """A linear model on sentence vectors of length 1, or None if the labels do better alone.

    `ids` has a class for each of `vectors`, or -1.
    """
    by_name, known = Linear(names.T / _TEMPERATURE, np.zeros(len(names))), ids >= 0
    choices, unseen = {"the names alone": by_name}, np.setdiff1d(range(len(names)), ids)
    with one_blas_thread():
        if np.count_nonzero(~known) >= _LEAST_TEXTS * len(names):
            choices["the names, refined on the texts"] = _refined(names, vectors, np.full_like(ids, -1))
    if np.count_nonzero(known) < _LEAST_TO_JUDGE:
        with warnings.catch_warnings(action="ignore"):
            verdicts = [each(vectors).argmax(1) for each in choices.values()]
            best = list(choices)[len(choices) > 1 and cohen_kappa_score(*verdicts) >= _LEAST_KAPPA]
        logger.info("The classifier starts from %s.", best)
    else:
        priors: dict[str, np.ndarray | None] = {name: each.kernel * _PRIOR for name, each in choices.items()}
        if not len(unseen):
            priors["the labels alone"] = None
        labels = one_hot(ids[known], len(names))
        losses = {
            name: labels.loss(linear.out_of_fold(vectors[known], labels, _C, _FOLDS, prior=prior))
            for name, prior in priors.items()
        }
        best = min(losses, key=losses.__getitem__)
        logger.info("The classifier starts from %s, which did best on the %d labelled rows.", best, known.sum())
    if best not in choices or not known.any():
        return choices.get(best)
    start = by_name if choices[best] is by_name else _refined(names, vectors, ids)
    # A class that has no label yet gets the texts that the start is surest of, or the fit would rule it out.
    sureness = np.where(known[:, None], -np.inf, special.log_softmax(start(vectors), 1))
    surest = np.argsort(-sureness[:, unseen], 0)[: min(_STAND_INS, np.count_nonzero(~known))]
    rows = np.append(np.flatnonzero(known), surest)
    classes = np.append(ids[known], np.broadcast_to(unseen, surest.shape))
    return linear.fit(vectors[rows], one_hot(classes, len(names)), _C, start.kernel * _PRIOR)


def rows_to_label(vectors: np.ndarray, probabilities: np.ndarray, count: int, labelled: np.ndarray) -> list[int]:
    """The row nearest the centre of each of `count` clusters, with the largest cluster first.

    While labels are few, those are the clusters that have none of the `labelled` vectors. Later they are clusters of
    the rows that the model doubts most.
    """
    second, best = np.partition(probabilities, -2, 1)[:, -2:].T
    doubt, rows = 1 - (best - second), np.arange(len(vectors))
    if len(labelled) >= _ENOUGH_FOR_DOUBT * probabilities.shape[1]:
        rows, labelled = np.argsort(-doubt, kind="stable")[: _CANDIDATES * count], labelled[:0]
    clusters = KMeans(min(count + len(labelled), len(rows)), n_init=1, max_iter=30, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Of fewer distinct vectors than clusters.
        distances = clusters.fit_transform(vectors[rows], sample_weight=doubt[rows] + 0.01)
    worth = np.bincount(clusters.labels_, doubt[rows] + 0.01, clusters.n_clusters)
    covered = np.bincount(clusters.predict(labelled) if len(labelled) else [], minlength=clusters.n_clusters)
    nearest = rows[distances.argmin(0)[np.lexsort([-worth, covered])]]
    return list(dict.fromkeys([*nearest.tolist(), *np.argsort(-doubt).tolist()]))[:count]


def doubted(vectors: np.ndarray, ids: np.ndarray, size: int, groups: np.ndarray) -> list[tuple[int, int, float]]:
    """(row, likelier class, probability of the given one) wherever a model that never saw the row disagrees with it."""
    probabilities = special.softmax(linear.out_of_fold(vectors, one_hot(ids, size), _C, _FOLDS, groups), 1)
    given, likeliest = probabilities[np.arange(len(ids)), ids], probabilities.argmax(1)
    rows = np.argsort(given, kind="stable")
    return [(int(row), int(likeliest[row]), float(given[row])) for row in rows[likeliest[rows] != ids[rows]]]
