"""The record format of the original: a `tf.train.Example` of fixed-length features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert.errors import InputError

V2_NAMES = {"input_ids": "input_word_ids", "segment_ids": "input_type_ids"}


class RecordShape(NamedTuple):
    max_seq_length: int
    max_predictions_per_seq: int
    use_v2_feature_names: bool

    def stored_name(self, name: str) -> str:
        return V2_NAMES.get(name, name) if self.use_v2_feature_names else name

    def parse(self, records: tf.Tensor) -> dict[str, tf.Tensor]:
        """A batch of records as int32 and float32 tensors, under the original's names."""
        lengths = dict.fromkeys(("input_ids", "input_mask", "segment_ids"), self.max_seq_length)
        lengths |= dict.fromkeys(("masked_lm_positions", "masked_lm_ids"), self.max_predictions_per_seq)
        features = {self.stored_name(name): tf.io.FixedLenFeature([n], tf.int64) for name, n in lengths.items()}
        features["masked_lm_weights"] = tf.io.FixedLenFeature([self.max_predictions_per_seq], tf.float32)
        features["next_sentence_labels"] = tf.io.FixedLenFeature([1], tf.int64)
        parsed = tf.io.parse_example(records, features)
        batch = {name: tf.cast(parsed[self.stored_name(name)], tf.int32) for name in (*lengths, "next_sentence_labels")}
        return batch | {"masked_lm_weights": parsed["masked_lm_weights"]}


def compression_of(path: str) -> str:
    """Told by the contents. A plain file starts with its first record's length, far too short to look like this."""
    with tf.io.gfile.GFile(path, "rb") as file:
        return "GZIP" if file.read(3) == b"\x1f\x8b\x08" else ""


def read_shape(path: str) -> RecordShape | None:
    """The shape of a shard's first record, or None if it has none."""
    try:
        first = next(iter(tf.data.TFRecordDataset(path, compression_of(path))), None)
    except tf.errors.DataLossError:
        raise InputError(
            f"{path} is corrupt, or is not a TFRecord file. Make shards from text with create_pretraining_data."
        ) from None
    if first is None:
        return None
    features = tf.train.Example.FromString(first.numpy()).features.feature
    v2 = V2_NAMES["input_ids"] in features
    length, predictions = (len(features[name].int64_list.value) for name in ("input_mask", "masked_lm_ids"))
    shape = RecordShape(length, predictions, v2)
    try:
        shape.parse(first[None])
    except tf.errors.InvalidArgumentError:
        raise InputError(f"{path} holds no pre-training records: its features do not fit together.") from None
    return shape


def serialize(features: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Encodes a batch of [rows, n] features as `Example`s laid end to end, and gives the length of each.

    Protobuf's own encoder takes most of data prep's time when called record by record. This writes the same bytes as
    its deterministic mode for all rows at once: every byte that a record might have, and then drops the unused ones.
    """
    rows = len(next(iter(features.values())))
    entries: list[_Bytes] = []
    for name, values in sorted(features.items()):
        if values.dtype.kind == "f":
            feature = _field(2, _field(1, [_Bytes(values.astype("<f4").view(np.uint8), None)]))
        else:
            feature = _field(3, _field(1, [_varints(values)]))
        key = _Bytes(np.broadcast_to(np.frombuffer(name.encode(), np.uint8), (rows, len(name))), None)
        entries += _field(1, _field(1, [key]) + _field(2, feature))
    message = _field(1, entries)
    data = np.concatenate([part.data for part in message], axis=1)
    used = np.concatenate(
        [np.ones(part.data.shape, bool) if part.used is None else part.used for part in message], axis=1
    )
    return data[used], sum(part.sizes for part in message).astype(np.uint32)  # type: ignore[union-attr]


def split(data: bytes, lengths: np.ndarray) -> Iterator[bytes]:
    ends = np.cumsum(lengths).tolist()
    return (data[start:end] for start, end in zip([0, *ends], ends, strict=False))


class _Bytes:
    """Some bytes of each record, [rows, n], and which of them are used. None means all."""

    def __init__(self, data: np.ndarray, used: np.ndarray | None) -> None:
        self.data, self.used = data, used
        self.sizes = np.full(len(data), data.shape[1]) if used is None else np.count_nonzero(used, axis=1)


def _field(number: int, payload: list[_Bytes]) -> list[_Bytes]:
    """A length-delimited field: its tag, its length, its payload."""
    sizes = np.sum([part.sizes for part in payload], axis=0)[:, None]
    return [_Bytes(np.full(sizes.shape, number << 3 | 2, np.uint8), None), _varints(sizes), *payload]


def _varints(values: np.ndarray) -> _Bytes:
    """Seven bits to a byte, lowest first, with the top bit set on all but a number's last byte."""
    width = max(-(-int(values.max()).bit_length() // 7), 1)
    if width == 1:
        return _Bytes(values.astype(np.uint8), None)
    data, used = np.empty((*values.shape, width), np.uint8), np.ones((*values.shape, width), bool)
    for index in range(width):
        more = values > 0x7F
        data[..., index] = values.astype(np.uint8) | (more.view(np.uint8) << 7)
        used[..., index + 1 : index + 2] = more[..., None]
        values = values >> 7
    return _Bytes(data.reshape(len(data), -1), used.reshape(len(data), -1))
