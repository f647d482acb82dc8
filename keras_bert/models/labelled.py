"""A task with one head whose outputs are named labels, stored as Transformers stores them."""

import dataclasses
import logging
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Unpack

import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.reading import StoredModel, StoredTensor
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles.label_cells import CLASSES
from keras_bert.errors import InputError
from keras_bert.layers.layout import MASKED
from keras_bert.layers.scorer import Parts
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.pretrained import Claim
from keras_bert.models.settings import Settings
from keras_bert.models.task import BertTask, TaskOptions
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.training.recipe import KEPT_HEAD, Plan
from keras_bert.training.training_data import Sample

logger = logging.getLogger(__name__)

_HEAD = "classifier"
_RULED_OUT = -10.0  # A logit.


class LabelledTask(BertTask):
    """`labels` is the one owner of the head's names, size and kind."""

    HEAD_NAME: ClassVar[str]  # Of the layer. A run's snapshots know its weights by it.

    def __init__(
        self,
        config: BertConfig | BertEncoder,
        num_labels: int | None = None,
        label_names: Sequence[str] | None = None,
        **kwargs: Unpack[TaskOptions],
    ) -> None:
        super().__init__(config, **kwargs)
        self.labels = LabelSpace(label_names, num_labels)
        self.head = self.output_layer(self.labels.size, self.HEAD_NAME)

    @property
    def num_labels(self) -> int:
        return self.labels.size

    @property
    def label_names(self) -> tuple[str, ...]:
        """The ids as text, for as long as the model has no names."""
        return self.labels.output_names

    @label_names.setter
    def label_names(self, names: Sequence[str]) -> None:
        self.labels = LabelSpace(names, self.labels.size, self.labels.kind)
        self._refresh_objectives()

    def _adapt_to(self, x: Any, y: Any) -> None:
        if y is not None and (named := self.labels.named_after(y)) != self.labels:
            self.label_names = named.output_names
        if 0 < (is_untaught := self.untaught()).sum() < self.num_labels:  # They may have examples now.
            kernel, bias = self.head.get_weights()
            self.head.set_weights([kernel, np.where(is_untaught, bias[~is_untaught].min(), bias)])

    def logits(self, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        """A class that the training data lacks is left out of the loss, or it would be unlearned."""
        logits = self.head(self.drop(vectors, training))
        if training and self.plan.absent_labels:
            return tf.where(np.isin(range(self.num_labels), self.plan.absent_labels), MASKED, logits)
        return logits

    def untaught(self) -> np.ndarray:
        """The classes that have never had an example. Their weights are zeros."""
        return np.asarray(~self.head.get_weights()[0].any(0))

    def warn_of_unmet_classes(self, sample: Sample) -> None:
        """If a new class looks like a known one that has no example, either may take the other's texts."""
        is_untaught, names = self.untaught(), np.array(self.label_names)
        new, spared = names[is_untaught & ~sample.is_absent], names[~is_untaught & sample.is_absent]
        if len(new) and len(spared) and self.labels.kind == CLASSES:
            message = "Nothing teaches the model to tell the new %s from %s. Add a few examples of those too."
            logger.warning(message, _listing(new), _listing(spared))

    def spare_absent_classes(self, plan: Plan, sample: Sample) -> Plan:
        """What the head knows of a class with no example is kept. If it knows nothing, the class is ruled out."""
        if not sample.is_absent.any() or not self.model_metrics.usual_labels:
            return plan
        if self.labels.kind == CLASSES and np.count_nonzero(~sample.is_absent) == 1:
            if plan.head_start != KEPT_HEAD:
                return plan
            logger.warning("Every example has the same class, so nothing is learned. Add examples of the others.")
        kernel, bias = self.head.get_weights()
        is_ruled_out = sample.is_absent & (self.untaught() | (plan.head_start != KEPT_HEAD))
        self.head.set_weights([kernel * ~is_ruled_out, np.where(is_ruled_out, _RULED_OUT, bias)])
        absent = np.flatnonzero(sample.is_absent).tolist()
        logger.info("These have no example, and are not trained: %s.", _listing(self.label_names[i] for i in absent))
        return dataclasses.replace(plan, absent_labels=absent)

    def heads(self) -> Parts:
        return {_HEAD: self.head}

    def settings(self) -> Settings:
        return super().settings() | {"label_names": self.labels.names and list(self.labels.names)}

    def _hub_config(self) -> dict[str, Any]:
        return super()._hub_config() | {
            "id2label": {str(index): name for index, name in enumerate(self.label_names)},
            "label2id": {name: index for index, name in enumerate(self.label_names)},
        }

    @classmethod
    def claim(cls, stored: StoredModel) -> Claim:
        return super().claim(stored) if f"{_HEAD}.weight" in stored.tensors else Claim.NONE

    @classmethod
    def stored_labels(cls, stored: StoredModel) -> LabelSpace:
        """The labels of the source's head, which must be of this class's kind."""
        size = stored.tensors[f"{_HEAD}.weight"].shape[0]
        by_id = stored.config.get("id2label")
        if not by_id:
            return LabelSpace(size=size)
        ids = [str(index) for index in range(size)]
        if not isinstance(by_id, dict) or set(by_id) != set(ids):
            raise InputError(
                f'{stored.name}: id2label in config.json must be an object with the keys "0" to "{size - 1}", one for '
                f"each output of the head, but is {by_id!r:.200}."
            )
        names = [str(by_id[index]) for index in ids]
        is_placeholder = names == [f"LABEL_{index}" for index in ids]
        is_numbering = names == ids and (stored.format_version == 1 or stored.settings.get("label_names") is None)
        return LabelSpace(size=size) if is_placeholder or is_numbering else LabelSpace(names)

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        """A head is kept if it has some of the labels that the caller asks for. Otherwise it is for another task."""
        labels = own = cls.stored_labels(stored)
        if given.get("label_names") is not None or given.get("num_labels") is not None:
            labels = LabelSpace(given.get("label_names"), given.get("num_labels"))
            if not labels.shares_classes_with(own):
                if own.names:
                    message = "The head is new, and drops %s. To keep them, have at least one of them among the labels."
                    logger.warning(message, _listing(own.names))
                return None
        names = labels.names or own.names
        others = {name: value for name, value in given.items() if name != "label_names"}
        return {**(super()._adopt_head(stored, others) or {}), "num_labels": labels.size, "label_names": names}

    def _tensors_of(self, stored: StoredModel) -> dict[str, StoredTensor]:
        """Each class keeps its own weights, found by its name. One that is new starts from zeros."""
        own = self.stored_labels(stored)
        if (places := self.labels.places_in(own)) == list(range(own.size)):
            return stored.tensors
        is_new, names = np.array([place is None for place in places]), np.array(self.label_names)
        dropped = [name for place, name in enumerate(own.output_names) if place not in places]
        listings = map(_listing, (names[~is_new], names[is_new], dropped))
        logger.warning("The head keeps %s. New: %s. Dropped: %s.", *listings)
        arrays = {name: stored.tensors[f"{_HEAD}.{name}"].read() for name in ("weight", "bias")}
        fillers = {"weight": np.zeros_like(arrays["weight"][0]), "bias": arrays["bias"].min()}
        tensors = dict(stored.tensors)
        for name, array in arrays.items():
            rows = np.stack([fillers[name] if place is None else array[place] for place in places])
            tensors[f"{_HEAD}.{name}"] = StoredTensor(rows.shape, rows.copy)
        return tensors

    @classmethod
    def _upgrade_settings(cls, settings: Settings, version: int) -> Settings:
        """Version 1 wrote the ids as the names of a head that had none."""
        names = list(settings.get("label_names") or [])
        if version == 1 and names == list(LabelSpace(size=len(names)).output_names):
            return settings | {"label_names": None, "num_labels": len(names)}
        return settings


def _listing(names: Iterable[str]) -> str:
    return textwrap.shorten(", ".join(names), 300, placeholder=" ...") or "none"
