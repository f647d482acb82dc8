"""Linear models on frozen vectors, for every kind of label, and their cross-validation.

scikit-learn's take neither soft labels nor a prior, and fit several labels one at a time.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from keras_bert.cores import one_blas_thread
from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL
from keras_bert.progress import Progress

_MOST_ITERATIONS = 200
_QUICK = 3000  # Rows. So few need no report of progress.


class Linear(NamedTuple):
    """As a dense layer holds it."""

    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features @ self.kernel + self.bias)


@dataclasses.dataclass(frozen=True)
class LabelMatrix:
    """`targets` are [examples, outputs]: probabilities or scores. Each example has a weight."""

    kind: str
    targets: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "LabelMatrix":
        return LabelMatrix(self.kind, self.targets[rows], self.weights[rows])

    @property
    def are_hard(self) -> bool:
        return bool(np.isin(self.targets, (0, 1)).all())

    @property
    def vary(self) -> bool:
        return bool(np.ptp(self.targets, axis=0).any())

    def predicted(self, logits: np.ndarray) -> np.ndarray:
        if self.kind == CLASSES:
            return np.asarray(special.softmax(logits, -1))
        return special.expit(logits) if self.kind == MULTI_LABEL else logits

    def loss(self, logits: np.ndarray) -> float:
        """The weighted mean of cross-entropy, or of half the squared error, summed over the outputs."""
        if self.kind == CLASSES:
            losses = -self.targets * special.log_softmax(logits, -1)
        elif self.kind == MULTI_LABEL:
            losses = np.logaddexp(0, logits) - self.targets * logits
        else:
            losses = (logits - self.targets) ** 2 / 2
        return float(np.average(losses.sum(1, dtype=float), weights=self.weights))

    def constant(self) -> np.ndarray:
        """The best logits for one who does not read the text. Half an example is added to each class."""
        mean, count = np.average(self.targets, 0, self.weights), len(self.targets)
        if self.kind == CLASSES:
            logs = np.log(mean + 0.5 / count)
            return np.asarray(logs - logs.mean())
        return np.asarray(special.logit((mean * count + 0.5) / (count + 1)) if self.kind == MULTI_LABEL else mean)

    def constant_loss(self) -> float:
        return self.loss(self.constant())


def mean_length(features: np.ndarray) -> float:
    """Of the centred rows, or 1 if they are all the same."""
    return float(np.linalg.norm(features - features.mean(0), axis=1).mean()) or 1.0


def fit(
    features: np.ndarray,
    labels: LabelMatrix,
    c: float,
    prior: np.ndarray | None = None,
    given: np.ndarray | None = None,
) -> Linear:
    """Logistic or ridge regression. The penalty pulls the kernel to `prior`, or to zero.

    `c` is scikit-learn's inverse penalty, for centred features of length 1. `given` are the logits of the first
    outputs, if only the others are to be fitted.
    """
    centre, length = features.mean(0), mean_length(features)
    inputs = np.column_stack([(features - centre) / length, np.ones(len(features))]).astype(np.float32)
    first = 0 if given is None else given.shape[1]
    usual = np.zeros([inputs.shape[1], labels.targets.shape[1] - first], np.float32)
    usual[:-1], usual[-1] = 0 if prior is None else prior * length, labels.constant()[first:]
    shares, penalty = (labels.weights / labels.weights.sum()).astype(np.float32)[:, None], 1 / (c * len(features))

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(usual.shape).astype(np.float32)
        logits = inputs @ (usual + change)
        logits = logits if given is None else np.hstack([given, logits])
        gradient = inputs.T @ (shares * (labels.predicted(logits) - labels.targets))[:, first:] + penalty * change
        return labels.loss(logits) + penalty * (flat @ flat) / 2, gradient.ravel().astype(float)

    with one_blas_thread():
        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6}
        found = optimize.minimize(loss_and_gradient, np.zeros(usual.size), method="L-BFGS-B", jac=True, options=options)
    fitted = (usual + found.x.reshape(usual.shape)).astype(np.float32)
    kernel = fitted[:-1] / length
    return Linear(kernel, fitted[-1] - centre @ kernel)


def out_of_fold(
    features: np.ndarray,
    labels: LabelMatrix,
    c: float,
    folds: int,
    groups: np.ndarray | None = None,
    prior: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's logits from a model that saw neither it nor any other row of its group. Folds are stratified."""
    _, firsts, groups = np.unique(np.arange(len(features)) if groups is None else groups, True, True)
    order = np.lexsort([np.random.default_rng(0).random(len(firsts)), labels.targets[firsts].argmax(1)])
    fold_of = (np.argsort(order) % folds)[groups]
    logits = np.zeros(labels.targets.shape, np.float32)
    progress = Progress("Cross-validating", folds, "folds")
    for is_held in (fold_of == fold for fold in np.unique(fold_of)):
        if labels.weights[~is_held].any():
            logits[is_held] = fit(features[~is_held], labels.take(~is_held), c, prior)(features[is_held])
        if len(features) > _QUICK:
            progress.advance()
    return logits
