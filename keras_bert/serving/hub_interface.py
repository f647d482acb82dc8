"""TF Hub's common interface for text, so that code written for the Hub's BERT models can call an export."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from keras_bert.models.encoder import BertEncoder
from keras_bert.text import codepoints, packing
from keras_bert.text.preprocessor import pack_texts
from keras_bert.text.tokenizer import BertTokenizer

Function: TypeAlias = Callable[[Any], Any]
Spec: TypeAlias = tf.TensorSpec | dict[str, tf.TensorSpec]

_TEXTS = tf.TensorSpec([None], tf.string)


class Module(tf.Module):
    variables: list[tf.Variable] | None = None  # Lists that are saved, in place of the base class's properties.
    trainable_variables: list[tf.Variable] | None = None


def _reusable(function: Function, in_training: Function, spec: Spec, variables: Sequence[tf.Variable]) -> Module:
    """A Reusable SavedModel. It lists its own variables, so that it can be held, trained and saved alone."""
    module = Module()
    module.__call__ = tf.function(
        lambda inputs, training=False: (in_training if training else function)(inputs), autograph=False
    )
    for training in (False, True):
        module.__call__.get_concrete_function(spec, training=training)
    module.variables, module.trainable_variables = list(variables), [each for each in variables if each.trainable]
    module.regularization_losses = []
    return module


def _traced(function: Function, spec: Spec) -> Function:
    return tf.function(function, input_signature=[spec], autograph=False)


def _text_module(function: Function) -> Module:
    traced = _traced(function, _TEXTS)
    return _reusable(traced, traced, _TEXTS, [])


def root_module(encoder: BertEncoder, tokenizer: BertTokenizer, seq_length: int) -> Module:
    """It takes strings to the encoder's outputs, and has the `preprocessor` and the `encoder` apart."""

    def encode(inputs: packing.Inputs, seed: tf.Tensor | None = None) -> dict[str, Any]:
        # Not `training`: its hand-written derivatives cannot be saved.
        outputs = encoder(inputs, training=False, output_hidden_states=True, seed=seed)
        outputs = tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), outputs)
        return {**outputs, "default": outputs["pooled_output"]}

    specs, variables = packing.id_specs(), [weight.value for weight in encoder.weights]
    plain = _traced(encode, specs)
    with_dropout = _traced(lambda inputs: encode(inputs, tf.random.uniform([2], 0, 2**30, tf.int32)), specs)
    preprocessor = preprocessor_module(tokenizer, seq_length)
    read = preprocessor.__call__
    root = _reusable(lambda texts: plain(read(texts)), lambda texts: with_dropout(read(texts)), _TEXTS, variables)
    root.preprocessor, root.encoder = preprocessor, _reusable(plain, with_dropout, specs, variables)
    root.encoder_with_dropout = with_dropout  # Keras's TFSMLayer takes a second function for training.
    return root


def preprocessor_module(tokenizer: BertTokenizer, seq_length: int) -> Module:
    vocabulary, special_tokens = tokenizer.vocabulary, tokenizer.vocabulary.special_tokens

    def tokenize(texts: tf.Tensor) -> tf.RaggedTensor:
        """[batch, words, tokens]."""
        ids = tokenizer.call(texts)
        opens_row = codepoints.marks(tf.cast(ids.row_splits, tf.int32), tf.size(ids.values) + 1)[:-1]
        firsts = tf.where(opens_row | ~tf.gather(tokenizer.splitter().continues_word, ids.values))[:, 0]
        words = tf.RaggedTensor.from_row_starts(ids.values, firsts, validate=False)
        return tf.RaggedTensor.from_row_splits(
            words, tf.searchsorted(firsts, ids.row_splits, out_type=tf.int64), validate=False
        )

    def special_token_ids() -> dict[str, tf.Tensor]:
        names = {
            "start_of_sequence_id": special_tokens.cls,
            "end_of_segment_id": special_tokens.sep,
            "padding_id": special_tokens.pad,
            "mask_id": special_tokens.mask,
        }
        ids = {name: vocabulary.ids[token] for name, token in names.items() if token in vocabulary.ids}
        return {name: tf.constant(value) for name, value in (ids | {"vocab_size": len(vocabulary)}).items()}

    def pack_inputs(segments: list[tf.RaggedTensor], seq_length: tf.Tensor | int = seq_length) -> packing.Inputs:
        flat = [packing.Segment.of(segment.merge_dims(1, -1)) for segment in segments]
        return packing.pack(packing.trim(flat, seq_length, special_tokens), vocabulary, seq_length)

    module = _text_module(lambda texts: pack_texts(tokenizer, (texts,), seq_length, pad_to_longest=False))
    module.tokenize = _text_module(tokenize)
    module.tokenize.get_special_tokens_dict = tf.function(special_token_ids, input_signature=[], autograph=False)
    module.bert_pack_inputs = tf.Module()
    packer = module.bert_pack_inputs.__call__ = tf.function(pack_inputs, autograph=False)
    for count in (1, 2):
        for rank in (2, 3):
            packer.get_concrete_function(
                [tf.RaggedTensorSpec([None] * rank, tf.int32)] * count, tf.TensorSpec([], tf.int32)
            )
    return module
