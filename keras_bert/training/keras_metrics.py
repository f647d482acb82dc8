"""Giving each of Keras's own metrics the form that it expects: ids or rows, logits or probabilities.

Any other metric, a user's subclass included, gets the labels and the logits as they are.
"""

from collections.abc import Callable

import keras
import tensorflow as tf
from keras import metrics

from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION
from keras_bert.errors import InputError
from keras_bert.training.correlation import Correlation
from keras_bert.training.keras_losses import is_keras_own
from keras_bert.training.objectives import MetricSpec

Update = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], object]  # From labels, logits and weights.

# What a metric compares the outputs with: class ids, one class as a row, the labels' rows as they are, or a yes or no
# for each output. Any other of Keras's metrics gets the rows.
_IDS, _ONE_HOT, _ROWS, _YES_OR_NO, _REFUSED = range(5)
_FORMS: dict[type, int] = {
    **dict.fromkeys((metrics.SparseCategoricalAccuracy, metrics.SparseTopKCategoricalAccuracy), _IDS),
    **dict.fromkeys((metrics.SparseCategoricalCrossentropy, metrics.Accuracy), _IDS),
    **dict.fromkeys((metrics.CategoricalAccuracy, metrics.TopKCategoricalAccuracy, metrics.FBetaScore), _ONE_HOT),
    **dict.fromkeys((metrics.AUC, metrics.Precision, metrics.Recall, metrics.BinaryAccuracy), _YES_OR_NO),
    **dict.fromkeys((metrics.TruePositives, metrics.TrueNegatives, metrics.BinaryCrossentropy), _YES_OR_NO),
    **dict.fromkeys((metrics.FalsePositives, metrics.FalseNegatives), _YES_OR_NO),
    **dict.fromkeys((metrics.PrecisionAtRecall, metrics.RecallAtPrecision), _YES_OR_NO),
    **dict.fromkeys((metrics.SensitivityAtSpecificity, metrics.SpecificityAtSensitivity), _YES_OR_NO),
    **dict.fromkeys((metrics.IoU, metrics.Hinge, metrics.SquaredHinge, metrics.CategoricalHinge), _REFUSED),
}


def _form(metric: keras.Metric) -> int:
    return next((form for cls, form in _FORMS.items() if isinstance(metric, cls)), _ROWS)


def needs_decisions(metric: keras.Metric) -> bool:
    """Whether it can count a yes or no for each output."""
    return is_keras_own(metric) and (
        _form(metric) == _YES_OR_NO or isinstance(metric, metrics.FBetaScore | metrics.Accuracy)
    )


def make_metric(spec: MetricSpec, kind: str | None) -> keras.Metric:
    """A metric from a name, a function or an object, for outputs of this kind."""
    if isinstance(spec, str) and spec.lower() in ("accuracy", "acc"):
        if kind is None:
            raise InputError("This model's outputs are not classes, so it has no accuracy. Leave the metric out.")
        return (metrics.SparseCategoricalAccuracy if kind == CLASSES else metrics.BinaryAccuracy)(name="accuracy")
    metric = _find(spec)
    if not is_keras_own(metric) or kind is None:
        return metric
    if _form(metric) == _REFUSED:
        raise InputError(f"The metric {metric.name} is not adapted to logits. Give a function of labels and logits.")
    if isinstance(metric, metrics.PearsonCorrelation | metrics.ConcordanceCorrelation):
        return Correlation(isinstance(metric, metrics.ConcordanceCorrelation), name=metric.name)
    chooses_a_class = _form(metric) in (_IDS, _ONE_HOT) or isinstance(metric, metrics.CategoricalCrossentropy)
    if chooses_a_class and not needs_decisions(metric) and kind == REGRESSION:
        raise InputError(
            f'The metric {metric.name} chooses among classes, but the model has one output. Use "accuracy".'
        )
    if isinstance(metric, metrics.FBetaScore) and kind != CLASSES and metric.threshold is None:
        return metric.from_config(metric.get_config() | {"threshold": 0.5})  # It would choose one label for each row.
    return metric


def _find(spec: MetricSpec) -> keras.Metric:
    if isinstance(spec, keras.Metric):
        return spec
    if not isinstance(spec, str | type):
        function_name = getattr(spec, "__name__", "metric")
        if not is_keras_own(spec):
            return metrics.MeanMetricWrapper(spec, function_name)
        spec = function_name
    try:
        return metrics.get(spec)
    except (ValueError, TypeError):
        raise InputError(
            f'Keras has no metric {spec!r} that needs no arguments. Give a name such as "auc" or "f1_score", '
            'or an object such as keras.metrics.F1Score("macro").'
        ) from None


def updater(metric: keras.Metric, kind: str | None) -> Update:
    is_users = not is_keras_own(metric) or type(metric) is metrics.MeanMetricWrapper
    if kind is None or (is_users and not isinstance(metric, Correlation)):
        return metric.update_state

    def update(labels: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> None:
        width = logits.shape[-1] or tf.shape(logits)[-1]
        labels = tf.reshape(labels, [-1, width] if labels.shape.rank == logits.shape.rank else [-1])
        logits = tf.reshape(tf.cast(logits, tf.float32), [-1, width])
        compared = _classes(metric, labels, logits) if kind == CLASSES else _flags(metric, labels, logits, kind)
        metric.update_state(*compared, tf.reshape(weights, [-1]))

    return update


def _takes_logits(metric: keras.Metric) -> bool:
    """Said outright, or by a threshold of 0, which is how Keras's docs put it."""
    config = metric.get_config()
    return bool(config.get("from_logits")) or any(config.get(name) in (0, [0]) for name in ("threshold", "thresholds"))


def _classes(metric: keras.Metric, labels: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For one class of several. Soft labels count as their likeliest class wherever a metric counts decisions."""
    form, config = _form(metric), metric.get_config()
    outputs = logits if _takes_logits(metric) else tf.nn.softmax(logits)
    ids = tf.cast(labels, tf.int32) if labels.shape.rank == 1 else tf.argmax(labels, 1, tf.int32)
    if form == _IDS:
        return ids, tf.argmax(logits, 1, tf.int32) if isinstance(metric, metrics.Accuracy) else outputs
    stays_soft = labels.shape.rank == 2 and (form == _ROWS or isinstance(metric, metrics.BinaryCrossentropy))
    rows = tf.cast(labels, tf.float32) if stays_soft else tf.one_hot(ids, logits.shape[1] or tf.shape(logits)[1])
    picks_columns = config.get("class_id") is not None or config.get("top_k") or config.get("multi_label")
    if form == _YES_OR_NO and logits.shape[1] == 2 and not picks_columns:  # The second class is the yes.
        return rows[:, 1:], logits[:, 1:] - logits[:, :1] if _takes_logits(metric) else outputs[:, 1:]
    return rows, outputs


def _flags(metric: keras.Metric, labels: tf.Tensor, logits: tf.Tensor, kind: str) -> tuple[tf.Tensor, tf.Tensor]:
    """For outputs that stand alone: the logit of a label each, or in regression the value itself."""
    outputs = tf.sigmoid(logits) if kind == MULTI_LABEL and not _takes_logits(metric) else logits
    if needs_decisions(metric) and not isinstance(metric, metrics.BinaryCrossentropy):
        labels = tf.cast(labels, tf.float32) > 0.5
        outputs = outputs > 0.5 if isinstance(metric, metrics.Accuracy) else outputs
    return tf.cast(labels, tf.float32), tf.cast(outputs, tf.float32)
