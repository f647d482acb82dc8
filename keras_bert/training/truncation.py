"""Counting the examples of a file that a model cuts short."""

import logging

import keras
import numpy as np

from keras_bert.feeding import in_memory
from keras_bert.feeding.encoding import Texts

logger = logging.getLogger(__name__)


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
