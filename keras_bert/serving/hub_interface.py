"""TF Hub's common interface for text, so that code written for the Hub's BERT models can call an export."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_bert.models.encoder import BertEncoder
from keras_bert.text import codepoints, packing
from keras_bert.text.preprocessor import pack_texts
from keras_bert.text.tokenizer import BertTokenizer

_TEXTS = tf.TensorSpec([None], tf.string)


def _callable_module(function: Callable[[Any], Any], spec: tf.TensorSpec | dict[str, tf.TensorSpec]) -> tf.Module:
    """Hub's callers may pass `training`. Exports are for inference, so it changes nothing."""
    traced = tf.function(function, input_signature=[spec], autograph=False)
    module = tf.Module()
    module.__call__ = tf.function(lambda inputs, training=False: traced(inputs), autograph=False)
    for training in (False, True):
        module.__call__.get_concrete_function(spec, training=training)
    return module


def encoder_module(encoder: BertEncoder) -> tf.Module:
    def encode(inputs: packing.Inputs) -> dict[str, Any]:
        outputs = encoder(inputs, training=False, output_hidden_states=True)
        outputs = tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), outputs)
        return {**outputs, "default": outputs["pooled_output"]}

    return _callable_module(encode, packing.id_specs())


def preprocessor_module(tokenizer: BertTokenizer, seq_length: int) -> tf.Module:
    vocabulary, markers = tokenizer.vocabulary, tokenizer.vocabulary.markers

    def tokenize(texts: tf.Tensor) -> tf.RaggedTensor:
        """[batch, words, tokens]."""
        ids = tokenizer.call(texts)
        opens_row = codepoints.marks(tf.cast(ids.row_splits, tf.int32), tf.size(ids.values) + 1)[:-1]
        firsts = tf.where(opens_row | ~tf.gather(tokenizer.splitter().continues_word, ids.values))[:, 0]
        words = tf.RaggedTensor.from_row_starts(ids.values, firsts, validate=False)
        return tf.RaggedTensor.from_row_splits(
            words, tf.searchsorted(firsts, ids.row_splits, out_type=tf.int64), validate=False
        )

    def special_tokens() -> dict[str, tf.Tensor]:
        names = {
            "start_of_sequence_id": markers.cls,
            "end_of_segment_id": markers.sep,
            "padding_id": markers.pad,
            "mask_id": markers.mask,
        }
        ids = {name: vocabulary.ids[token] for name, token in names.items() if token in vocabulary.ids}
        return {name: tf.constant(value) for name, value in (ids | {"vocab_size": len(vocabulary)}).items()}

    def pack_inputs(segments: list[tf.RaggedTensor], seq_length: tf.Tensor | int = seq_length) -> packing.Inputs:
        flat = [packing.Segment.of(segment.merge_dims(1, -1)) for segment in segments]
        return packing.pack(packing.trim(flat, seq_length, markers), vocabulary, seq_length)

    module = _callable_module(lambda texts: pack_texts(tokenizer, (texts,), seq_length, pad_to_longest=False), _TEXTS)
    module.tokenize = _callable_module(tokenize, _TEXTS)
    module.tokenize.get_special_tokens_dict = tf.function(special_tokens, input_signature=[], autograph=False)
    module.bert_pack_inputs = tf.Module()
    packer = module.bert_pack_inputs.__call__ = tf.function(pack_inputs, autograph=False)
    for count in (1, 2):
        for rank in (2, 3):
            packer.get_concrete_function(
                [tf.RaggedTensorSpec([None] * rank, tf.int32)] * count, tf.TensorSpec([], tf.int32)
            )
    return module
