"""Setting a head from its examples: a linear probe to start with, and its biases to end with."""

import dataclasses
import logging
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from keras_bert.cores import one_blas_thread
from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION
from keras_bert.feeding.in_memory import count_examples
from keras_bert.layers.pooling import mean_over_tokens
from keras_bert.scoring.calibration import label_thresholds
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import to_segments
from keras_bert.training import linear
from keras_bert.training.linear import LabelMatrix, Linear
from keras_bert.training.predictor import joined
from keras_bert.training.recipe import AS_BEGUN, KEPT_HEAD, PROBE, RANDOM_HEAD, Plan
from keras_bert.training.strategy import from_chief
from keras_bert.training.training_data import MOST_CLASSES, Rows, Sample

logger = logging.getLogger(__name__)

DEVIATION = 0.5  # Of the features. The pooler's tanh is nearly linear there.
C_ALONE, _C_SURE, _C_UNSURE = 30.0, 5.0, 0.3  # Inverse penalties.
_KNOWS_THE_TASK = 0.7  # The most that their cross-validated loss may be, as a share of a constant answer's.
_LEAST_SPREAD = 0.05  # An untrained encoder has less. A probe would magnify its states, and its first update with them.
_MOST_COPIES = 25
_TINY = 480  # Examples. Fewer do not fill 300 updates in 20 epochs.
_FOLDS, _MOST_TO_VALIDATE = 3, 3000
_RIDGE = 0.3  # For each feature.
FEW_OF_A_CLASS = 16  # Examples. With more, a class's name adds nothing.
_NAME_SCALE, _NAMES_HELP = 6.0, 0.95  # A logit for each unit of cosine, and the most of the loss that may be left.
_MOST_AT_RISK = 0.2  # The share of examples that may lose their safe margin, if nearly all classes are absent.
_DROPOUT_NOISE = 0.1 / 0.9  # The variance that the usual dropout adds to a feature, over its square.


class Features(NamedTuple):
    """What a head would read of some examples, with the map that gives it: into the pooler, or else out of it."""

    values: np.ndarray
    map: Linear
    is_poolers: bool
    spread: float  # How much the states differ between texts, as a share of their size.
    means: np.ndarray | None = None  # Of each text's states, if they were needed.


def held_out_loss(features: np.ndarray, labels: LabelMatrix, prior: np.ndarray | None = None) -> float:
    """A probe's, by cross-validation, as a share of a constant answer's."""
    rows = np.random.default_rng(0).permutation(len(features))[:_MOST_TO_VALIDATE]
    features, labels = features[rows], labels.take(rows)
    c = C_ALONE if labels.kind != REGRESSION else _C_SURE
    return labels.loss(linear.out_of_fold(features, labels, c, _FOLDS, prior=prior)) / labels.constant_loss()


def _standardised(features: np.ndarray) -> Linear:
    """With dropout's noise counted: it drowns a feature that is stuck near 1."""
    variance = features.var(0) + _DROPOUT_NOISE * np.mean(features**2, 0)
    scale = DEVIATION / (np.sqrt(variance) + 1e-4)
    return Linear(np.diag(scale), -features.mean(0) * scale)


def _towards(given: np.ndarray, wanted: np.ndarray) -> Linear:
    """What best turns one state into another, standardised. Few rows leave it much as it is."""
    given_scale, wanted_scale = (1 / (each.std(0) + 1e-4) for each in (given, wanted))
    difference = wanted * wanted_scale - given * given_scale
    with one_blas_thread():
        correction = Ridge(_RIDGE * given.shape[1]).fit(given * given_scale, difference).coef_.T
    matrix = given_scale[:, None] * (np.eye(given.shape[1]) + correction)
    matrix *= DEVIATION / ((given @ matrix).std(0) + 1e-4)
    return Linear(matrix.astype(np.float32), -(given @ matrix).mean(0).astype(np.float32))


def features_of(model: keras.Model, rows: Rows) -> Features:
    """BERT's pooler reads the first token, and as pre-training leaves it, it loses much of that.

    If it may train, it is to be set to estimate the mean of all tokens' states, which says more of a text.
    """
    encoder, pooler = model.encoder, model.encoder.pooler

    def first_and_mean(inputs: Inputs) -> dict[str, tf.Tensor]:
        tokens = tf.cast(encoder(inputs, training=False)["sequence_output"], tf.float32)
        return {"first": tokens[:, 0], "mean": mean_over_tokens(tokens, inputs["input_mask"])}

    count = sum(map(count_examples, rows.parts))
    logger.info("Encoding %d texts, to start the head as a linear probe.", count)
    reads_first_token = pooler.READS_ONE_TOKEN and model.max_windows == 1 and not model.config.causal
    if not (pooler.trainable and reads_first_token):
        scaling = _standardised(pooled := rows.outputs(model, instead=model.pooled))
        return Features(scaling(pooled), scaling, False, _spread(pooled))
    parts = rows.encoded(model)
    if count < _TINY:  # The pooler's map needs no labels, so it can be fitted on more texts than there are.
        parts = [*(own := list(parts)), *(_varied(part, min(3 * _TINY // count, _MOST_COPIES)) for part in own)]
    states = joined(model.predictor().batches(parts, instead=first_and_mean))
    towards, first = _towards(states["first"], states["mean"]), states["first"][:count]
    return Features(
        np.asarray(pooler.activation(towards(first))), towards, True, _spread(first), states["mean"][:count]
    )


def _varied(inputs: Inputs, copies: int) -> Inputs:
    """Copies of some rows in which a third of the tokens are replaced by others of theirs."""
    rng, columns = np.random.default_rng(0), {name: np.repeat(each, copies, 0) for name, each in inputs.items()}
    ids, mask = columns["input_word_ids"], columns["input_mask"] > 0
    is_word = mask & ~np.isin(ids, ids[0][mask[0]][[0, -1]])  # A row begins and ends with special tokens.
    replaced = is_word & (rng.random(ids.shape) < 1 / 3)
    ids[replaced] = rng.choice(ids[is_word], replaced.sum())
    return columns


def _spread(states: np.ndarray) -> float:
    return float(np.sqrt(states.var(0).sum() / np.mean(states**2, 0).sum()))


def set_head(model: keras.Model, features: Features, head: Linear) -> None:
    """`head` reads the features."""
    if features.is_poolers:
        _assign(model, model.encoder.pooler, features.map)
    else:
        head = Linear(features.map.kernel @ head.kernel, head(features.map.bias))
    _assign(model, model.head, head)


def _assign(model: keras.Model, layer: keras.Layer, weights: Linear) -> None:
    layer.set_weights([from_chief(model.distribute_strategy, np.asarray(each, np.float32)) for each in weights])


def start(model: keras.Model, plan: Plan, sample: Sample) -> Plan:
    """Sets a classifier's head for these examples, and says in the plan how."""
    labels, is_new = sample.labels, model.has_new_head()
    if model.model_metrics.choices.loss is not None and not _means_the_usual(labels):
        return dataclasses.replace(plan, head_start=RANDOM_HEAD if is_new else KEPT_HEAD)
    if labels.kind == REGRESSION and not plan.loss:
        deviation = from_chief(model.distribute_strategy, labels.targets.std())
        plan = dataclasses.replace(plan, score_unit=float(f"{deviation:.3g}") or None)
    if is_new:
        return dataclasses.replace(plan, head_start=_start_new_head(model, sample, plan.score_unit or 1.0))
    if plan.score_unit:
        _convert_scores(model, sample)
    else:
        start_new_classes(model, sample, model.pooled)
    return dataclasses.replace(plan, head_start=KEPT_HEAD)


def _means_the_usual(labels: LabelMatrix) -> bool:
    """Under a loss of the user's own, labels between 0 and 1 may stand for anything, and so may the logits."""
    if labels.kind == REGRESSION:
        return bool(labels.targets.min() < 0 or labels.targets.max() > 1)
    return labels.are_hard


def _start_new_head(model: keras.Model, sample: Sample, deviation: float) -> str:
    """If a probe is not worth having, the head stays random, and only its bias gives the labels' mean."""
    labels = sample.labels
    if labels.targets.shape[1] <= MOST_CLASSES and labels.vary:
        features, by_name = _features_and_names(model, sample)
        standard = LabelMatrix(labels.kind, labels.targets / deviation, labels.weights)
        prior, loss = _better_prior(features.values, standard, by_name)
        c = _inverse_penalty(features, standard, loss, is_frozen=not model.encoder.trainable_weights)
        if c := float(from_chief(model.distribute_strategy, np.array(c or 0, np.float32))):
            kernel, bias = linear.fit(features.values, standard, c, prior)
            set_head(model, features, Linear(kernel * deviation, bias * deviation))
            return PROBE
    _assign(model, model.head, Linear(model.head.get_weights()[0] * deviation, labels.constant()))
    return RANDOM_HEAD


def _features_and_names(model: keras.Model, sample: Sample) -> tuple[Features, np.ndarray | None]:
    """With few examples of a class, also the kernel that gives a text the name that is closest to it."""
    labels, meanings = sample.labels, model.label_meanings()
    are_few = labels.kind == CLASSES and len(labels.targets) <= FEW_OF_A_CLASS * len(meanings)
    if not (are_few and all(meanings) and model.tokenizer) or model.text_pairs:
        return features_of(model, sample), None
    features = features_of(model, Rows([*sample.parts, to_segments(meanings)]))
    values, of_names = np.split(features.values, [len(labels.targets)])
    by_name = _NAME_SCALE * normalize(of_names - of_names.mean(0)).T / linear.mean_length(values)
    return features._replace(values=values), by_name


def _better_prior(
    features: np.ndarray, labels: LabelMatrix, by_name: np.ndarray | None
) -> tuple[np.ndarray | None, float]:
    """A name is worth several examples, if cross-validation bears that out. Also returns the held-out loss."""
    alone = held_out_loss(features, labels)
    if by_name is None or (with_names := held_out_loss(features, labels, by_name)) >= _NAMES_HELP * min(alone, 1):
        return None, alone
    logger.info("The names of the classes help to tell the texts apart, so the probe starts from them.")
    return by_name, with_names


def _inverse_penalty(features: Features, labels: LabelMatrix, loss: float, is_frozen: bool) -> float | None:
    """A head that is sure of its examples teaches the encoder little, so it is sure only if the vectors know the task.

    Otherwise a random head is best, if it has time to learn. On tiny data, or for rare labels, it has not.
    """
    if is_frozen:
        return _C_SURE if labels.kind == REGRESSION else C_ALONE
    if features.spread < _LEAST_SPREAD:
        return None
    if loss < _KNOWS_THE_TASK:
        return _C_SURE
    return _C_UNSURE if len(labels.targets) < _TINY or labels.kind == MULTI_LABEL else None


def start_new_classes(model: keras.Model, sample: Sample, vectors: Callable[[Inputs], tf.Tensor]) -> None:
    """Fits them against the classes that the head knows, which stay as they are. The head reads `vectors`.

    A known class that has no example gets one that is made up, in the direction of its weights. Nothing else would
    keep a new class from taking its texts.
    """
    head, is_known, labels = Linear(*model.head.get_weights()), ~model.untaught(), sample.labels
    is_new, unseen = ~is_known & ~sample.is_absent, np.flatnonzero(is_known & sample.is_absent)
    if not is_new.any():
        return
    logger.info("Encoding the examples, to start the new classes as a linear probe.")
    features, counts = sample.outputs(model, instead=vectors).astype(np.float32), labels.weights @ labels.targets
    means = (labels.targets.T * labels.weights @ features)[counts > 0] / counts[counts > 0, None]
    directions = normalize(head.kernel.T - head.kernel[:, is_known].mean(1))[unseen]
    features = np.vstack([features, means.mean(0) + np.linalg.norm(means - means.mean(0), axis=1).mean() * directions])
    targets = np.vstack([labels.targets, unseen[:, None] == np.arange(len(counts))])
    weights = np.append(labels.weights, np.full(len(unseen), counts[counts > 0].mean()))
    ordered = LabelMatrix(labels.kind, np.hstack([targets[:, is_known], targets[:, is_new]]), weights)
    head.kernel[:, is_new], head.bias[is_new] = linear.fit(
        features, ordered, C_ALONE, given=head(features)[:, is_known]
    )
    _assign(model, model.head, head)


def _convert_scores(model: keras.Model, sample: Sample) -> None:
    """A trained head that misses by more than a constant would answers in other units, so it is given these."""
    labels, scores = sample.labels, sample.outputs(model)
    if labels.loss(scores) > labels.constant_loss():
        line, (kernel, bias) = linear.fit(scores, labels, C_ALONE), model.head.get_weights()
        _assign(model, model.head, Linear(kernel @ line.kernel, line(bias)))


def fold_in_thresholds(model: keras.Model, sample: Sample) -> None:
    """Into each label's bias, so that a logit above 0 chooses the label for every reader of the model."""
    if sample.labels.are_hard and model.plan.head_start != AS_BEGUN:
        kernel, bias = model.head.get_weights()
        thresholds = label_thresholds(sample.labels.targets, sample.outputs(model))
        _assign(model, model.head, Linear(kernel, bias - thresholds))


def lift_absent_classes(model: keras.Model, sample: Sample) -> None:
    """Training raises the logits of the classes that it sees, which then take the texts of those that it does not.

    So those are raised as far as the examples allow: all but a few must still go to a seen class by a safe margin.
    That is wider with few examples of a class, which are learned by heart. A second call would change nothing.
    """
    is_seen, is_spared = ~sample.is_absent, sample.is_absent & ~model.untaught()
    if not is_spared.any() or is_seen.sum() < 2 or model.plan.head_start != KEPT_HEAD:
        return
    logits, (kernel, bias) = sample.outputs(model), model.head.get_weights()
    second, first = np.sort(logits[:, is_seen])[:, -2:].T
    safe_margin = np.median(first - second) / np.sqrt(len(logits) / is_seen.sum())
    margin = np.quantile(first - logits[:, is_spared].max(1), _MOST_AT_RISK * is_spared.mean())
    _assign(model, model.head, Linear(kernel, bias + max(margin - safe_margin, 0) * is_spared))
