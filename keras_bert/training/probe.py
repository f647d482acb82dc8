"""Starting a head of classes from a linear probe, where the frozen encoder already knows the task."""

import logging
import warnings

import keras
import numpy as np
import tensorflow as tf
from scipy import stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from keras_bert.cores import one_blas_thread
from keras_bert.feeding.in_memory import Data
from keras_bert.layers.pooling import mean_over_tokens
from keras_bert.text.packing import Inputs
from keras_bert.training.predictor import joined
from keras_bert.training.strategy import from_chief

logger = logging.getLogger(__name__)

MOST_EXAMPLES, MOST_CLASSES = 12_000, 1000
DEVIATION = 0.5  # Of the features. The pooler's tanh is nearly linear there.
_WORTH_HAVING = 0.7  # Of the loss of guessing by frequency. A probe that does worse is only sure of its mistakes.
_ABSENT = -10.0  # The logit of a class that has no example.
_FOLDS = 3
_C_ALONE, _C_TO_START = 30, 5  # Inverse penalties. A head that is sure of its examples teaches the encoder little.
_RIDGE = 0.3  # For each feature.
_DROPOUT_NOISE = 0.1 / 0.9  # The variance that the usual dropout adds to a feature, over its square.


def _length(features: np.ndarray) -> float:
    """What to divide by, so that the penalty means the same for any width."""
    return float(np.linalg.norm(features, axis=1).mean()) or 1.0


def knows_the_task(features: np.ndarray, labels: np.ndarray) -> bool:
    """By cross-validation."""
    classes, numbers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) < 2 or np.sort(counts)[-2] < _FOLDS:
        return False
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    regression = LogisticRegression(C=_C_ALONE, max_iter=200)
    with warnings.catch_warnings(action="ignore"), one_blas_thread():  # Of rare classes, and of stopping early.
        found = cross_val_predict(regression, features / _length(features), numbers, cv=folds, method="predict_proba")
    loss = -np.log(np.maximum(found[np.arange(len(labels)), numbers], 1 / len(labels))).mean()
    return bool(loss < _WORTH_HAVING * stats.entropy(counts))


def fit(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, num_classes: int, c: float
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of a logistic regression, as a dense layer holds them."""
    with warnings.catch_warnings(action="ignore"), one_blas_thread():
        fitted = LogisticRegression(C=c, max_iter=200).fit(features / _length(features), labels, weights)
    rows = np.column_stack([fitted.coef_ / _length(features), fitted.intercept_])
    if len(fitted.classes_) == 2:  # There is then one row, for the second class against the first.
        rows = np.concatenate([-rows, rows]) / 2
    kernel, bias = np.zeros([features.shape[1], num_classes], np.float32), np.full(num_classes, _ABSENT, np.float32)
    kernel[:, fitted.classes_], bias[fitted.classes_] = rows[:, :-1].T, rows[:, -1]
    return kernel, bias


def _standardised(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix and shift that standardise, with dropout's noise counted: it drowns a feature stuck near 1."""
    variance = features.var(0) + _DROPOUT_NOISE * np.mean(features**2, 0)
    scale = DEVIATION / (np.sqrt(variance) + 1e-4)
    return np.diag(scale), -features.mean(0) * scale


def _towards(given: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and shift that best turn one state into another, standardised. Few rows leave it much as it is."""
    given_scale, wanted_scale = (1 / (each.std(0) + 1e-4) for each in (given, wanted))
    difference = wanted * wanted_scale - given * given_scale
    correction = Ridge(_RIDGE * given.shape[1]).fit(given * given_scale, difference).coef_.T
    matrix = given_scale[:, None] * (np.eye(given.shape[1]) + correction)
    matrix *= DEVIATION / ((given @ matrix).std(0) + 1e-4)
    return matrix.astype(np.float32), -(given @ matrix).mean(0).astype(np.float32)


def start(model: keras.Model, rows: Data) -> bool:
    """Sets a model's `head`, and BERT's kind of pooler if it may train. Returns whether a probe was worth having.

    The pooler reads the first token, and as pre-training leaves it, it loses much of that. It is set to estimate the
    mean of all tokens' states, which says more of a text.
    """
    encoder, pooler = model.encoder, model.encoder.pooler
    keeps_pooler = not (pooler.trainable and pooler.READS_ONE_TOKEN)
    chosen = np.random.default_rng(0).permutation(len(rows.y))[:MOST_EXAMPLES]
    x, labels, *weights = tf.nest.map_structure(lambda column: tf.gather(column, chosen), rows.given())

    def states_of(inputs: Inputs) -> dict[str, tf.Tensor]:
        encoded = encoder(inputs, training=False)
        tokens = tf.cast(encoded["sequence_output"], tf.float32)
        read = tf.cast(encoded["pooled_output"], tf.float32) if keeps_pooler else tokens[:, 0]
        return {"read": read, "mean": mean_over_tokens(tokens, inputs["input_mask"])}

    logger.info("Encoding %d examples, to try a linear probe as the head's start.", len(chosen))
    states = joined(model.predict_batches(x, instead=states_of))
    matrix, shift = _standardised(states["read"]) if keeps_pooler else _towards(states["read"], states["mean"])
    features = states["read"] @ matrix + shift
    features = features if keeps_pooler else np.asarray(pooler.activation(features))
    is_wanted = len(np.unique(labels)) > 1 and (not pooler.trainable or knows_the_task(features, labels.numpy()))
    if not from_chief(model.distribute_strategy, np.array(is_wanted, np.float32)):
        return False

    weights = [each.numpy() / each.numpy().mean() for each in weights]
    c = _C_TO_START if encoder.trainable_weights else _C_ALONE
    kernel, bias = fit(features, labels.numpy(), next(iter(weights), None), model.head.units, c)
    if keeps_pooler:
        values = {model.head: (matrix @ kernel, bias + shift @ kernel)}
    else:
        values = {model.head: (kernel, bias), pooler: (matrix, shift)}
    for layer, arrays in values.items():
        layer.set_weights([from_chief(model.distribute_strategy, array) for array in arrays])
    return True
