"""Reading a long text as several windows, for the tagger, the question answerer and a classifier with `max_windows`."""

import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.feeding.encoding import Texts
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import BertTask
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import to_tokens
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.text.windows import Windows, slide


def stride_for(max_seq_length: int, doc_stride: int | None) -> int:
    """How many tokens apart windows start."""
    if doc_stride is not None and doc_stride < 1:
        raise InputError(f"doc_stride must be at least 1, but is {doc_stride}.")
    return doc_stride or min(128, max_seq_length // 2)


def first_windows(model: BertTask, texts: Texts, max_windows: int) -> Windows:
    """Up to `max_windows` for each text. Of a pair, the second text slides."""
    tokenizer, length = model.require_tokenizer(), model.max_seq_length
    lead_limit = length // 4 if len(texts) == 2 else 0
    width = length - tokenizer.vocabulary.special_tokens.positions(len(texts)) - lead_limit
    stride = max(width * 3 // 4, 1)
    max_tokens = width + (max_windows - 1) * stride
    *lead, text = (to_tokens(tokenizer, part, max_tokens) for part in texts)
    prefix = lead[0].at_most(lead_limit) if lead else None
    return slide(text, tokenizer.vocabulary, length, stride, prefix, max_tokens, pad_to_longest=True)


def by_text(model: BertTask, texts: Texts, max_windows: int) -> Inputs:
    """The first windows as [batch, windows, length]."""
    found = first_windows(model, texts, max_windows)
    shape = [None, max_windows if model.jit_compile else None, None]

    def grouped(column: tf.Tensor) -> tf.Tensor:
        rows = tf.RaggedTensor.from_value_rowids(column, found.rows, tf.size(texts[-1]), validate=False)
        return rows.to_tensor(0, shape=shape)

    return {name: grouped(column) for name, column in found.inputs.items()}


def admitted(texts: tf.Tensor, tokenizer: BertTokenizer, options: ExportOptions) -> tf.Tensor:
    """The part of a request's texts that windows may reach.

    Offsets and windows cost several times what ids do, so a request that may have too many tokens is counted first.
    """
    texts = tokenizer.shorten(texts, options.max_text_tokens)

    def count() -> tf.Tensor:
        return tf.reduce_sum(tf.minimum(tokenizer.call(texts).row_lengths(), options.max_text_tokens))

    is_large = tf.reduce_sum(tf.cast(tf.strings.length(texts), tf.int64)) > options.limits.max_tokens
    return options.limits.enforce("max_tokens", tf.cond(is_large, count, lambda: tf.constant(0, tf.int64)), texts)


def logits_of(model: BertTask, windows: Windows, batch_size: int | None) -> tf.Tensor:
    """[windows, length, outputs]. A compiled model's own may be longer."""
    logits = model.predictor().run(windows.inputs, batch_size)
    with tf.device("CPU"):
        return tf.constant(logits[:, : windows.tokens.shape[1]])


def logits_signature(model: BertTask) -> Signature:
    """Ids in, each row read as one window, and logits out."""

    def serve(inputs: Inputs) -> Outputs:
        return {"logits": model(inputs, training=False)}

    return Signature.on_ids(serve, model.config.max_position_embeddings)
