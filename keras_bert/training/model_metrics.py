"""The running losses and metrics of a compiled model."""

import dataclasses
import inspect
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert.datafiles.label_cells import CLASSES, MULTI_LABEL, REGRESSION
from keras_bert.errors import InputError
from keras_bert.feeding.encoding import ONLY, Targets
from keras_bert.internals import build_metric
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.training import keras_losses, keras_metrics
from keras_bert.training.keras_losses import LossSpec
from keras_bert.training.objectives import USUAL_LOSSES, MetricSpec, Objective

logger = logging.getLogger(__name__)

Metrics = Sequence[MetricSpec]


@dataclasses.dataclass(frozen=True)
class CompileChoices:
    """What `compile` was given in place of the task's defaults: for every output, or in a dict by output."""

    loss: LossSpec | Sequence[LossSpec] | Mapping[str, LossSpec] | None = None
    loss_weights: Sequence[float] | Mapping[str, float] | None = None
    metrics: Metrics | Mapping[str, Metrics] | None = None
    weighted_metrics: Metrics | Mapping[str, Metrics] | None = None

    def of_output(self, name: str, outputs: list[str]) -> dict[str, Any]:
        chosen = {}
        for argument, value in vars(self).items():
            if isinstance(value, Mapping):
                if len(outputs) == len(value) == 1:  # A lone output has no name, so any will do.
                    value = dict(zip(outputs, value.values(), strict=True))
                if unknown := [key for key in value if key not in outputs]:
                    raise InputError(f"{argument} names {unknown[0]!r}, but the outputs are {', '.join(outputs)}.")
                value = value.get(name)
            elif isinstance(value, list | tuple) and (argument.startswith("loss") or _is_list_of_lists(value)):
                if len(value) != len(outputs):
                    raise InputError(f"{argument} has {len(value)} entries, but the outputs are {', '.join(outputs)}.")
                value = value[outputs.index(name)]
            chosen[argument] = value
        return chosen


def _is_list_of_lists(value: Sequence[object]) -> bool:
    return bool(value) and all(isinstance(each, list | tuple) for each in value)


class Logged(NamedTuple):
    """A metric and its name in the logs. Only `listed` ones are in the list that `evaluate` returns."""

    name: str
    metric: keras.Metric
    listed: bool = True


class OutputMetrics:
    """One objective's loss and metrics."""

    def __init__(self, output: str, objective: Objective, chosen: dict[str, Any], is_first: bool) -> None:
        self.objective = objective
        self.weight: float = 1.0 if chosen["loss_weights"] is None else chosen["loss_weights"]
        self._prefix = "" if output == ONLY else output.removesuffix("_logits") + "_"
        self._is_first = is_first
        self._loss_spec = chosen["loss"] or objective.loss
        if self._loss_spec is not None:
            self._loss = keras_losses.per_target_loss(self._loss_spec, objective.kind)
        elif objective.kind is not None:
            self._loss = USUAL_LOSSES[objective.kind]
        else:
            raise InputError(f"The objective of {output} needs labels or a loss.")

        self.sees_fillers = "is_real" in inspect.signature(self._loss).parameters

        self.mean_loss = keras.metrics.Mean(name=f"{self._prefix}loss")
        self.logged = [Logged(self.mean_loss.name, self.mean_loss)]
        self._updates: list[tuple[keras_metrics.Update, bool]] = []
        usual = ["accuracy"] if objective.kind in (CLASSES, MULTI_LABEL) else []
        metrics = next(each for each in (chosen["metrics"], objective.metrics, usual) if each is not None)
        for spec in keras.tree.flatten(metrics):
            self._add(spec, weighted=False)
        for spec in keras.tree.flatten(chosen["weighted_metrics"] or []):
            self._add(spec, weighted=True)
        for name in objective.extra_metrics:
            if not any(each.name == self._prefix + name for each in self.logged):
                self._add(name, weighted=False, listed=False)

    def _add(self, spec: MetricSpec, weighted: bool, listed: bool = True) -> None:
        make_extra = self.objective.extra_metrics.get(spec) if isinstance(spec, str) else None
        metric = make_extra() if make_extra else keras_metrics.make_metric(spec, self._kind())
        is_shared = not self._is_first or any(each.metric is metric for each in self.logged)
        if is_shared and isinstance(spec, keras.Metric):
            metric = keras_metrics.make_metric(_copy_of(spec), self._kind())
        if self.objective.labels is not None and keras_losses.is_keras_own(metric):
            build_metric(metric, self.objective.labels.size)
        self._updates.append((keras_metrics.updater(metric, self._kind(metric)), weighted))

        # Keras logs a metric under the string that it was asked for by. Its full name is there too.
        names = [metric.name]
        if isinstance(spec, str):
            is_same_name = re.sub(r"_\d+$", "", metric.name) == spec.lower()
            names = [spec] if is_same_name else [metric.name, spec]
        for index, name in enumerate(names):
            self.logged.append(Logged(self._free_name(name, weighted), metric, listed and index == 0))

    def _free_name(self, name: str, weighted: bool) -> str:
        names = [name, *([f"weighted_{name}"] if weighted else []), f"{name}_{len(self.logged)}"]
        taken = {each.name for each in self.logged}
        return next(self._prefix + each for each in names if self._prefix + each not in taken)

    def _kind(self, metric: keras.Metric | None = None) -> str | None:
        """A lone output is a score, unless the loss makes it the logit of a yes or no."""
        if self.objective.kind != REGRESSION or self._loss_spec is None:
            return self.objective.kind
        by_metric = MULTI_LABEL if metric is not None and keras_metrics.needs_decisions(metric) else REGRESSION
        return keras_losses.kind_of_lone_output(self._loss_spec) or by_metric

    def losses(self, labels: tf.Tensor, logits: tf.Tensor, rank: int, **extras: tf.Tensor) -> tf.Tensor:
        """A loss for each target, of that `rank`."""
        losses = tf.cast(self._loss(self._shaped(labels, logits), logits, **extras), tf.float32)
        if losses.shape.rank == 0 and not self.objective.whole_batch:
            logger.warning("The loss gives one number for a batch, so weights cannot count. Give one for each example.")
        return tf.reduce_mean(losses, range(rank, losses.shape.rank)) if losses.shape.rank > rank else losses

    def losses_in_batch(self, labels: tf.Tensor, outputs: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
        """A whole-batch loss for each row. A loss that cannot be told which rows are real is given only those."""
        if self.sees_fillers:
            return tf.where(is_real, self.losses(labels, outputs, 1, is_real=is_real), 0.0)
        rows = tf.where(is_real)
        losses = self.losses(tf.gather_nd(labels, rows), tf.gather_nd(outputs, rows), 1)
        return tf.scatter_nd(rows, losses + tf.zeros_like(rows[:, 0], tf.float32), tf.shape(is_real, tf.int64))

    def _shaped(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if self.objective.kind in (REGRESSION, MULTI_LABEL):
            return tf.reshape(tf.cast(labels, tf.float32), tf.shape(logits))
        if self.objective.kind == CLASSES and labels.shape[1:] == [1] and logits.shape[1:].as_list() != [1]:
            return labels[:, 0] if logits.shape.rank == 2 else labels
        return labels

    def record(self, losses: tf.Tensor, targets: Targets, logits: tf.Tensor) -> None:
        labels, counted = self._shaped(targets.labels, logits), tf.cast(targets.weights > 0, tf.float32)
        weights = tf.reshape(targets.weights, [-1])  # Keras would divide a grid's weights by its width.
        self.mean_loss.update_state(tf.reshape(losses, [-1]) + tf.zeros_like(weights), weights)
        for update, weighted in self._updates:
            update(labels, logits, targets.weights if weighted else counted)

    def measure(self, targets: Targets, logits: tf.Tensor) -> tf.Tensor:
        """Updates the running scores and returns the weighted sum of the losses."""
        losses = self.losses(targets.labels, logits, targets.weights.shape.rank)
        self.record(losses, targets, logits)
        return tf.reduce_sum(losses * targets.weights)


def _copy_of(metric: keras.Metric) -> keras.Metric:
    """A metric that is used twice needs a state for each use."""
    try:
        return metric.from_config(metric.get_config())
    except TypeError:
        raise InputError(
            f"The metric {metric.name} cannot be copied for each output. Give it a get_config() with its arguments."
        ) from None


class _TotalLoss(keras.Metric):
    """The sum of several objectives' mean losses, which unlike a mean of sums does not depend on the batching."""

    def __init__(self, outputs: Sequence[OutputMetrics]) -> None:
        super().__init__(name="loss")
        self._terms = [lambda output=output: output.weight * output.mean_loss.result() for output in outputs]

    def result(self) -> tf.Tensor:
        return sum(term() for term in self._terms)


class ModelMetrics:
    """Those of every output. A plain object, so that Keras does not save their state as weights."""

    def __init__(
        self, objectives: dict[str, Objective], choices: CompileChoices, default_loss: str | None = None
    ) -> None:
        names, self.choices, self.default_loss = list(objectives), choices, default_loss
        choices = dataclasses.replace(choices, loss=choices.loss or default_loss)
        self.outputs = {
            name: OutputMetrics(name, objective, choices.of_output(name, names), is_first=name == names[0])
            for name, objective in objectives.items()
        }
        self.whole_batch = {name: output for name, output in self.outputs.items() if output.objective.whole_batch}
        self.logged = [each for output in self.outputs.values() for each in output.logged]
        if objectives:
            self.token_count = keras.metrics.Sum(name="tokens")
            others = self.logged[1:] if names == [ONLY] else self.logged
            self.logged = [Logged("loss", _TotalLoss(list(self.outputs.values()))), *others]

    @property
    def metrics(self) -> list[keras.Metric]:
        """Everything that has state, each once."""
        logged = {id(each.metric): each.metric for each in self.logged}
        return list(logged.values())

    @property
    def usual_labels(self) -> LabelSpace | None:
        """Those of a lone output that is trained by their usual loss."""
        objective = self.outputs[ONLY].objective if ONLY in self.outputs else None
        is_usual = objective and not (objective.loss or self.choices.loss or self.default_loss)
        return objective.labels if objective and is_usual else None

    @property
    def has_static_shapes(self) -> bool:
        return all(output.sees_fillers for output in self.whole_batch.values())

    def reset(self) -> None:
        for metric in [*self.metrics, *(output.mean_loss for output in self.outputs.values())]:
            metric.reset_state()

    def results(self) -> dict[str, tf.Tensor]:
        logs: dict[str, tf.Tensor] = {}
        for name, metric, _ in self.logged:
            result = metric.result()
            logs |= result if isinstance(result, dict) else {name: result}
        return logs

    def as_list(self, logs: dict[str, Any]) -> Any:
        """What `evaluate` returns: the values in order, or the loss alone."""
        known = {each.name for each in self.logged}
        values = [logs[each.name] for each in self.logged if each.listed and each.name in logs]
        values += [logs[name] for name in sorted(logs) if name not in known]
        return values[0] if len(values) == 1 else values
