"""A run's losses and scores so far, and the choice of its best model. Snapshots keep both."""

import dataclasses
import math
from typing import TypedDict

import tensorflow as tf

from keras_bert.models.task import BertTask
from keras_bert.scoring import plots
from keras_bert.scoring.metrics import Scores

_PLOTTED = ("accuracy", "f1", "exact_match", "pearson", "spearman")


@dataclasses.dataclass(frozen=True)
class Selection:
    """The run ends with the model that had the best `metric`, and early after `patience` evaluations with no better."""

    metric: str
    eval_steps: int  # 0 stands for an epoch, until its length is known.
    patience: int | None = None
    scored_on: str = ""  # A digest of the examples. Scores on others could not be compared.

    def merit(self, scores: Scores) -> float:
        value = scores.get(self.metric, math.nan)
        if math.isnan(value):
            return -math.inf
        return -value if self.metric == "loss" else value


class StoredHistory(TypedDict):
    losses: list[tuple[int, float]]
    scores: list[tuple[int, Scores]]


class History:
    """With a `selection`, it holds a copy of the best weights in the host's memory."""

    def __init__(self, model: BertTask, selection: Selection | None) -> None:
        self.selection = selection
        self.losses: dict[int, float] = {}
        self.scores: dict[int, Scores] = {}
        self._weights = {f"best/{weight.path}": weight for weight in model.trainable_weights} if selection else {}
        with tf.device("CPU"):
            self.best_weights = {
                name: tf.Variable(tf.zeros(weight.shape, weight.dtype), trainable=False)
                for name, weight in self._weights.items()
            }

    def state(self) -> StoredHistory:
        return {"losses": list(self.losses.items()), "scores": list(self.scores.items())}

    def resume(self, state: StoredHistory) -> None:
        self.losses, self.scores = dict(state["losses"]), dict(state["scores"])

    def add_scores(self, step: int, scores: Scores) -> None:
        self.scores[step] = {name: float(value) for name, value in scores.items()}
        if self.best_step == step:
            for name, weight in self._weights.items():
                self.best_weights[name].assign(weight.numpy())

    @property
    def best_step(self) -> int | None:
        """The earliest of those that tie."""
        if self.selection is None:
            return None
        merits = {step: self.selection.merit(scores) for step, scores in self.scores.items()}
        return max(merits, key=merits.__getitem__, default=None)

    @property
    def is_out_of_patience(self) -> bool:
        if self.selection is None or self.selection.patience is None or (best := self.best_step) is None:
            return False
        return sum(step > best for step in self.scores) >= self.selection.patience

    def restore_best(self) -> None:
        for name, weight in self._weights.items():
            weight.assign(self.best_weights[name].numpy())

    def plot(self, path: str) -> None:
        def curve(name: str) -> dict[int, float]:
            return {step: scores[name] for step, scores in self.scores.items() if name in scores}

        losses = {"training": self.losses, "evaluation": curve("loss")}
        plots.learning_curve(losses, {name: curve(name) for name in _PLOTTED}, self.best_step, path)
