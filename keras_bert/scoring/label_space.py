"""What a head's outputs stand for. Labels from Python, files, datasets and stored heads are all matched here."""

import collections
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from keras_bert.datafiles.label_cells import CLASSES, KINDS, MULTI_LABEL, REGRESSION, label_key
from keras_bert.errors import InputError

logger = logging.getLogger(__name__)


def _label_keys(names: tf.Tensor) -> tf.Tensor:
    """`label_key` as graph code."""
    keys = tf.strings.regex_replace(tf_text.case_fold_utf8(names), r"\.+$", "")
    return tf.where(keys == "", names, keys)


@dataclasses.dataclass(frozen=True, init=False)
class LabelSpace:
    """The labels of one head: their names, their kind, and the way from labels to numbers and back.

    >>> space = LabelSpace(["low", "high"])
    >>> space.encode(["High", "low"]).tolist()
    [1, 0]
    >>> space.decode(tf.constant([[0.2, 0.9]]))["label"].numpy().tolist()
    [b'high']

    A label given as a number is an id. One given as text is a name, matched exactly or else by `label_key`. Text
    that is all digits is an id too, unless some of the names are numbers.

    Args:
        names: In the order of the outputs. None means that there are no names yet.
        size: The number of outputs, if there are no names.
        kind: "classification", "multi_label" or "regression".
    """

    names: tuple[str, ...] | None
    size: int
    kind: str

    def __init__(self, names: Iterable[object] | None = None, size: int | None = None, kind: str = CLASSES) -> None:
        if isinstance(names, str | set | frozenset):
            raise InputError(f"label_names must be a list, whose order is that of the outputs, but is {names!r}.")
        texts = None if names is None else tuple(map(_text, names))
        if texts is not None:
            if size not in (None, len(texts)):
                raise InputError(f"num_labels is {size}, but there are {len(texts)} label_names.")
            if len(set(texts)) != len(texts):
                raise InputError(f"label_names must be distinct, but are {list(texts)}.")
            size = len(texts)
        if size is None or size < 1:
            raise InputError("There is no stored head of this kind, and a new one needs num_labels or label_names.")
        if kind not in KINDS:
            raise InputError(f"kind must be one of {', '.join(KINDS)}, but is {kind!r}.")
        for field, value in {"names": texts, "size": int(size), "kind": kind}.items():
            object.__setattr__(self, field, value)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names, or the ids as text where there are none."""
        return self.names or tuple(map(str, range(self.size)))

    def as_kind(self, kind: str) -> "LabelSpace":
        return LabelSpace(self.names, self.size, kind)

    def __str__(self) -> str:
        return ", ".join(self.output_names[:30]) + (", ..." if self.size > 30 else "")

    # Matching.

    @functools.cached_property
    def _exact_ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.output_names)}

    @functools.cached_property
    def _loose_ids(self) -> dict[str, int]:
        """By `label_key`, for the names that share theirs with no other."""
        counts = collections.Counter(map(label_key, self._exact_ids))
        return {label_key(name): index for name, index in self._exact_ids.items() if counts[label_key(name)] == 1}

    @functools.cached_property
    def _ids_as_text(self) -> dict[str, int]:
        return {} if any(map(_is_number, self.output_names)) else {str(index): index for index in range(self.size)}

    def _find_name(self, name: str) -> int | None:
        return self._exact_ids.get(name, self._loose_ids.get(label_key(name)))

    def find(self, text: str) -> int | None:
        """The id of a label that is given as text."""
        return self._ids_as_text.get(text, self._find_name(text))

    def spelling(self, text: str) -> str:
        """A label as this space spells it, or as it is if the space lacks it."""
        return text if (index := self.find(text)) is None else self.output_names[index]

    def places_in(self, other: "LabelSpace") -> list[int | None]:
        """Where each of these labels is among the other's, if it is. A space without names fits any of its size."""
        if self.names is None or other.names is None:
            return list(range(self.size)) if self.size == other.size else [None] * self.size
        return [other._find_name(name) for name in self.names]

    def order_in(self, other: "LabelSpace") -> list[int] | None:
        """`places_in`, or None unless the two have the same labels."""
        places = [place for place in self.places_in(other) if place is not None]
        return places if len(set(places)) == self.size == other.size else None

    def shares_classes_with(self, other: "LabelSpace") -> bool:
        """The tag O is in every task of tagging, and so says nothing."""
        places = zip(self.output_names, self.places_in(other), strict=True)
        return any(place is not None and name != "O" for name, place in places)

    def then(self, other: "LabelSpace") -> "LabelSpace":
        """These labels, and after them those that only the other has."""
        return LabelSpace([*self.output_names, *(name for name in other.output_names if self._find_name(name) is None)])

    def named_after(self, labels: Any) -> "LabelSpace":
        """A space that has no names takes them, sorted, from labels that are given as text."""
        if self.names is not None or self.kind == REGRESSION:
            return self
        seen = sorted(_names_in(_plain(labels)))
        if all(self.find(name) is not None for name in seen):
            return self
        spellings = {label_key(name): name for name in seen}
        names = seen if len(seen) == self.size else sorted(spellings.values())
        if len(names) != self.size:
            raise InputError(
                f"The model has {self.size} outputs and no label_names, and these labels have {len(names)} different "
                f"names: {', '.join(names[:30])}. Build the model with label_names."
            )
        return LabelSpace(names, kind=self.kind)

    # From labels to what the loss takes.

    def encode(self, labels: Any, owner: str = "The data", order: Sequence[str] = ()) -> np.ndarray:
        """Python labels as int32 ids, or as float32 scores or rows. `owner` names them in messages.

        `order` is the names by id, if the labels' data set numbers them. Outputs that have only numbers follow it.
        """
        values = _plain(self._in_own_order(labels))
        names = _names_in(values)
        if self.kind != REGRESSION and not all(map(_is_number, names)):
            if len(order) == self.size and self.output_names == LabelSpace(size=self.size).output_names:
                logger.info("The model's outputs are numbered as in %s: %.200s.", owner, ", ".join(order))
                return LabelSpace(order, kind=self.kind).encode(values, owner)
            if self.names is None:
                raise InputError(
                    f"{owner} has labels such as {max(names)!r}, but the model does not say which output is which. "
                    "Give ids as labels, or name the outputs with label_names or with id2label in its config.json."
                )
        if self.kind == REGRESSION:
            return self._scores(values, owner)
        if unknown := sorted(name for name in names if self.find(name) is None):
            raise InputError(
                f"{owner} has the label {unknown[0]!r}, which is not among the model's: {self}. "
                "Spell it as the model does or, to add it, load the model with label_names that include it."
            )
        ids = {name: self.find(name) for name in names}
        if self.kind == MULTI_LABEL:
            return self._flags(values, ids, owner)
        return self._classes(values, ids, owner)

    def classes_in(self, encoded: np.ndarray) -> list[list[int]]:
        """Each example's class or chosen labels, from what `encode` gives. A score has none."""
        if self.kind == CLASSES:
            return list(np.reshape(encoded if encoded.ndim == 1 else encoded.argmax(1), [-1, 1]).tolist())
        return [np.flatnonzero(row > 0.5).tolist() if self.kind == MULTI_LABEL else [] for row in encoded]

    def _in_own_order(self, labels: Any) -> Any:
        """A table with a column for each label, as `pandas.get_dummies` makes, is matched by its columns' names."""
        headings = [str(heading) for heading in getattr(labels, "columns", ())]
        if self.names is None or self.size == 1 or len(headings) != self.size:
            return labels
        prefix = os.path.commonprefix(headings).rpartition("_")[0]  # noqa: RUF071 (these are no paths)
        for names in (headings, [heading.removeprefix(f"{prefix}_") for heading in headings]):
            if len(set(names)) == self.size and (order := self.order_in(LabelSpace(names, kind=self.kind))):
                return np.asarray(labels)[:, order]
        if headings != list(map(str, range(self.size))):  # Those are ids, as pandas gives to unnamed columns.
            raise InputError(
                f"The columns {', '.join(headings)} are not the model's labels, {self}. "
                "Rename them or, if they are in that order, give to_numpy()."
            )
        return labels

    @functools.cached_property
    def _ids_of_booleans(self) -> list[int]:
        """Of False and True: 0 and 1, unless those are the names."""
        false, true = self._find_name("false"), self._find_name("true")
        return [0, 1] if false is None or true is None else [false, true]

    def _scores(self, values: list[Any], owner: str) -> np.ndarray:
        try:
            scores = np.array(values, np.float32)
        except (TypeError, ValueError):
            raise InputError(
                f"The model has one output, so its labels are numbers, but others are given ({owner}: "
                f"{values[0]!r:.60}). For classes, build it with label_names."
            ) from None
        if scores.size != len(values) * self.size:
            raise InputError(f"{owner} has labels of shape {list(scores.shape)}, but the model gives {self.size} each.")
        return _finite(scores, owner)

    def _classes(self, values: list[Any], ids: dict[str, int | None], owner: str) -> np.ndarray:
        if self.size > 1:
            values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
        if any(isinstance(value, list) for value in values):
            return self._distributions(values, owner)
        values = [self._ids_of_booleans[value] if isinstance(value, bool) else value for value in values]
        numbers = _finite(np.array([ids.get(value, value) for value in values], np.float64), owner)
        if (wrong := numbers[~np.isin(numbers, range(self.size))]).size:
            raise InputError(
                f"{owner}: the label {wrong[0]:g} is not a class id from 0 to {self.size - 1}. "
                "A number is always an id: give names as strings."
            )
        if not ids and self._has_misleading_names:
            logger.warning("Labels that are numbers are ids, from 0. To mean the names %s, give strings.", self)
        return numbers.astype(np.int32)

    @property
    def _has_misleading_names(self) -> bool:
        return any(_is_number(name) and int(name) != index for index, name in enumerate(self.output_names))

    def _distributions(self, rows: list[Any], owner: str) -> np.ndarray:
        if _names_in(rows) or any(not isinstance(row, list) or len(row) != self.size for row in rows):
            raise InputError(
                f"{owner} has rows for labels, but not of {self.size} numbers each. "
                "If an example may have several labels, build the model with multi_label=True."
            )
        table = _finite(np.array(rows, np.float32), owner)
        if np.isin(table, (0, 1)).all() and (several := np.flatnonzero(table.sum(1) > 1)).size:
            raise InputError(f"{owner} has several 1s in row {several[0]}. Build the model with multi_label=True.")
        if (odd := np.flatnonzero((table.min(1) < 0) | (abs(table.sum(1) - 1) > 0.02))).size:
            logger.warning("%s has labels that are not probabilities with a sum of 1, first in row %d.", owner, odd[0])
        return table

    def _flags(self, values: list[Any], ids: dict[str, int | None], owner: str) -> np.ndarray:
        """Takes for each example a number from 0 to 1 for every label, or a list of its labels."""
        rows = [value if isinstance(value, list) else [value] for value in values]
        entries = [entry for row in rows for entry in row]
        numbers = _finite(np.array([ids.get(entry, entry) for entry in entries], np.float32), owner)
        widths = set(map(len, rows))
        is_table = len(widths) == 1 and not ids and len(numbers) > 0 and numbers.min() >= 0 and numbers.max() <= 1
        if is_table and widths == {self.size}:
            return numbers.reshape(len(rows), self.size)
        is_repeated = not ids and any(len(set(row)) < len(row) for row in rows)
        if is_table or is_repeated or not np.isin(numbers, range(self.size)).all():
            raise InputError(f"{owner} needs for each example a list of labels, or a 0 or 1 for each of {self.size}.")
        flags = np.zeros((len(rows), self.size), np.float32)
        flags[np.repeat(range(len(rows)), list(map(len, rows))), numbers.astype(int)] = 1
        return flags

    def encode_tensor(self, labels: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        """`encode` as graph code, for a batch of a dataset. A wrong label is an error that names it."""
        if self.kind == REGRESSION:
            scores = tf.strings.to_number(labels) if labels.dtype == tf.string else tf.cast(labels, tf.float32)
            return self._checked(scores, tf.math.is_finite(scores), labels)
        if self.kind == MULTI_LABEL and (labels.dtype == tf.string or isinstance(labels, tf.RaggedTensor)):
            if not isinstance(labels, tf.RaggedTensor):
                labels = tf.RaggedTensor.from_tensor(tf.reshape(labels, [tf.shape(labels)[0], -1]), padding="")
            ids = labels.with_values(self._ids_of(labels.values)).to_tensor(-1)
            return tf.minimum(tf.reduce_sum(tf.one_hot(ids, self.size), 1), 1.0)
        if self.kind == CLASSES and (labels.shape.rank == 1 or (labels.shape[1] == 1 and self.size > 1)):
            return self._ids_of(tf.reshape(labels, [-1]))
        if self.size == 1:
            labels = tf.reshape(labels, [-1, 1])
        if labels.dtype == tf.string or not labels.shape.is_compatible_with([None, self.size]):
            raise InputError(f"The labels have shape {labels.shape}, but the model has {self.size} outputs.")
        rows = tf.cast(labels, tf.float32)
        allowed = (rows >= 0) & (rows <= 1) if self.kind == MULTI_LABEL else tf.math.is_finite(rows)
        return self._checked(rows, allowed, labels)

    def _ids_of(self, labels: tf.Tensor) -> tf.Tensor:
        if labels.dtype == tf.string:
            exact = _look_up(labels, self._exact_ids | self._ids_as_text)
            ids = tf.where(exact >= 0, exact, _look_up(_label_keys(labels), self._loose_ids))
            return self._checked(ids, ids >= 0, labels)
        if labels.dtype == tf.bool:
            labels = tf.gather(self._ids_of_booleans, tf.cast(labels, tf.int32))
        ids = tf.cast(labels, tf.int32)
        is_whole = tf.cast(ids, labels.dtype) == labels
        return self._checked(ids, is_whole & (ids >= 0) & (ids < self.size), labels)

    def _checked(self, result: tf.Tensor, allowed: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        message = f"These labels are not among those of the model ({self}):"
        if self.kind == REGRESSION:
            message = "These labels are not finite:"
        elif self.names is None and labels.dtype == tf.string:
            message = "A dataset of names needs a model that is built with label_names. This one has none for:"
        check = tf.Assert(tf.reduce_all(allowed), [message, tf.boolean_mask(labels, ~allowed)])
        with tf.control_dependencies([] if check is None else [check]):
            return tf.identity(result)

    # From logits back to labels.

    def decode(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """Graph code: `logits` with `probabilities` and `label`, or for regression with `score`.

        For multi-label, `label` has every label's place, and "" in those that are not chosen.
        """
        if self.kind == REGRESSION:
            return {"logits": logits, "score": logits[:, 0] if self.size == 1 else logits}
        names = tf.constant(self.output_names)
        if self.kind == MULTI_LABEL:
            return {"logits": logits, "probabilities": tf.sigmoid(logits), "label": tf.where(logits > 0, names, "")}
        best = tf.gather(names, tf.argmax(logits, -1))
        return {"logits": logits, "probabilities": tf.nn.softmax(logits), "label": best}


def _text(name: object) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _is_number(name: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", name))


def _plain(labels: Any) -> Any:
    """Arrays, tensors, columns and sets as lists, text as `str`, and what is missing as NaN."""
    if isinstance(labels, str | bytes):
        return _text(labels)
    if isinstance(labels, int | float):
        return labels
    if isinstance(labels, tf.RaggedTensor):
        return _plain(labels.to_list())
    if hasattr(labels, "shape"):
        array = np.asarray(labels)
        return array.tolist() if array.dtype.kind in "biuf" else _plain(array.tolist())
    return [_plain(label) for label in labels] if isinstance(labels, Iterable) else np.nan


def _names_in(values: list[Any]) -> set[str]:
    rows = (value if isinstance(value, list) else [value] for value in values)
    return {entry for row in rows for entry in row if isinstance(entry, str)}


def _finite(numbers: np.ndarray, owner: str) -> np.ndarray:
    if (missing := np.argwhere(~np.isfinite(numbers))).size:
        raise InputError(f"{owner} has no label, or one that is not finite, at index {missing[0, 0]}.")
    return numbers


def _look_up(keys: tf.Tensor, ids: dict[str, int]) -> tf.Tensor:
    """Each key's id, or -1."""
    matches = keys[:, None] == tf.constant(list(ids), tf.string)
    return tf.reduce_sum(tf.where(matches, tf.constant(list(ids.values()), tf.int32) + 1, 0), 1) - 1
