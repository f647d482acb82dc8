"""Counting the examples of a file that a model cuts short."""

import logging

import keras
import numpy as np

from keras_bert.feeding import in_memory
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.in_memory import Data
from keras_bert.text.packing import Inputs

logger = logging.getLogger(__name__)

_MOST_SPECIAL_TOKENS = 6  # With a token for the space that some tokenizers put before each text.


class Truncation:
    """A count over the parts of a file."""

    def __init__(self) -> None:
        self.cut = self.total = 0

    def add(self, is_cut: np.ndarray) -> None:
        self.cut, self.total = self.cut + int(np.sum(is_cut)), self.total + len(is_cut)

    def count(self, model: keras.Model, texts: Texts) -> "Truncation":
        for part in in_memory.in_parts(texts):
            self.add(model.predictor().on_host(model.is_truncated, part))
        return self

    def report(self, name: str, length: int) -> None:
        level = logging.WARNING if self.cut else logging.INFO
        logger.log(
            level, "%s: %d of %d examples are truncated (max_seq_length=%d).", name, self.cut, self.total, length
        )


def report_file(model: keras.Model, x: object, name: str) -> None:
    """For all the examples of a file."""
    Truncation().count(model, model.encoding().text_rows(Data(x)).x).report(name, model.max_seq_length)


def warn_once(model: keras.Model, rows: Texts | Inputs) -> None:
    """A token has at least a byte, so short texts need no counting."""
    if not model.warns_of_truncation or isinstance(rows, dict):
        return
    may_be_cut = in_memory.row_sizes(rows).max(initial=0) + _MOST_SPECIAL_TOKENS > model.max_seq_length
    if may_be_cut and (truncation := Truncation().count(model, rows)).cut:
        truncation.report("The texts", model.max_seq_length)
        model.warns_of_truncation = False
