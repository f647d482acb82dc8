"""Sample requests, which TF Serving replays before it lets traffic reach a new version."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from keras_bert.models.pretrained import Pretrained
from keras_bert.storage import files
from keras_bert.text.preprocessor import pack_texts
from keras_bert.text.special_tokens import BERT_TOKENS
from keras_bert.text.tokenizer import BertTokenizer

WARMUP_FILE = os.path.join("assets.extra", "tf_serving_warmup_requests")
# Short and long, ASCII and not, so that every branch of the graph runs.
_TEXTS = ["A short {mask}.", "Zoë left Málaga for 東京 in May, and wrote a long letter home about the journey."]

Request = dict[str, tf.Tensor]


def sample_request(
    specs: Sequence[tf.TensorSpec], tokenizer: BertTokenizer | None = None, max_length: int = 0
) -> Request:
    """Texts for each input of strings, their ids for the encoder's inputs, and ones for any other."""
    texts = _texts(tokenizer)
    ids = pack_texts(tokenizer, (texts,), max_length, pad_to_longest=True) if tokenizer else {}

    def column(spec: tf.TensorSpec) -> tf.Tensor:
        if spec.name in ids:
            return ids[spec.name] if spec.shape.rank == 2 else ids[spec.name][:, None]
        shape = [len(_TEXTS), *(size or len(_TEXTS) for size in spec.shape[1:])]
        if spec.dtype != tf.string:
            return tf.ones(shape, spec.dtype)
        return tf.gather(texts, np.indices(shape).sum(0) % len(_TEXTS))

    return {spec.name: column(spec) for spec in specs}


def sample_ids(model: Pretrained, length: int) -> list[dict[str, np.ndarray]]:
    """Single rows of this length: the sample texts or, with no tokenizer, a run of ids."""
    if model.tokenizer is None:
        mask = (np.arange(length) <= length // 2).astype(np.int32)
        ids = np.arange(length, dtype=np.int32) % model.config.vocab_size
        return [{"input_word_ids": ids * mask, "input_mask": mask, "input_type_ids": 0 * mask}]
    inputs = pack_texts(model.tokenizer, (_texts(model.tokenizer),), length, pad_to_longest=False)
    return [{name: column[row].numpy() for name, column in inputs.items()} for row in range(len(_TEXTS))]


def _texts(tokenizer: BertTokenizer | None) -> tf.Tensor:
    mask = tokenizer.vocabulary.special_tokens.mask if tokenizer else BERT_TOKENS.mask
    return tf.constant([text.format(mask=mask) for text in _TEXTS])


def write_warmup(export_dir: str, requests: dict[str, Request]) -> None:
    from tensorflow_serving.apis import prediction_log_pb2

    path = os.path.join(export_dir, WARMUP_FILE)
    files.gfile.makedirs(os.path.dirname(path))
    with tf.io.TFRecordWriter(path) as writer:
        for name, inputs in requests.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            for key, value in inputs.items():
                log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(value.numpy()))
            writer.write(log.SerializeToString(deterministic=True))


def read_warmup(export_dir: str) -> Iterator[tuple[str, Request]]:
    """Each request, after the name of its signature."""
    from tensorflow_serving.apis import prediction_log_pb2

    path = os.path.join(export_dir, WARMUP_FILE)
    for record in tf.data.TFRecordDataset(path) if files.gfile.exists(path) else ():
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.constant(tf.make_ndarray(proto)) for name, proto in request.inputs.items()}
        yield request.model_spec.signature_name, inputs
