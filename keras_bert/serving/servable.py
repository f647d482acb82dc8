"""What goes into the export of an encoder or a task. The model itself says what its signatures are."""

import contextlib
import dataclasses
from typing import NamedTuple

import tensorflow as tf

from keras_bert.errors import InputError
from keras_bert.models.limits import RequestLimits
from keras_bert.models.pretrained import Pretrained
from keras_bert.models.signatures import ExportOptions, Signature, names_signature, token_embeddings
from keras_bert.serving import hub_interface, warmup
from keras_bert.text.packing import Inputs


class Servable(NamedTuple):
    """`references` are the same signatures on the caller's model, which `is_float32` if both compute in that type."""

    module: tf.Module
    signatures: dict[str, Signature]
    references: dict[str, Signature]
    requests: dict[str, warmup.Request]
    is_float32: bool
    is_users_own: bool = False


def trainable_only_in(policy: str) -> contextlib.AbstractContextManager[None]:
    """Variables of bfloat16 are made untrainable, since an update would be lost in their rounding."""
    fixed = {} if policy == "float32" else {"trainable": False}
    scope: contextlib.AbstractContextManager[None] = tf.variable_creator_scope(
        lambda make, **given: make(**given | fixed)
    )
    return scope


def servable_of(
    model: Pretrained, policy: str, max_seq_length: int | None, max_text_tokens: int, limits: RequestLimits
) -> Servable:
    if (tokenizer := model.tokenizer) is None:
        raise InputError("The model has no vocabulary to export. Give it a tokenizer, or name one with --vocab_file.")
    length, hub_length = model.served_lengths(max_seq_length)
    model.config.check_seq_length(length)

    # A copy has plain variables of the right type, whatever strategy, optimizer and adapters the model trained with.
    is_resized = model.settings().get("max_seq_length", length) != length
    with trainable_only_in(policy):
        served = model.copy(dtype=policy, max_seq_length=length) if is_resized else model.copy(dtype=policy)
    module = hub_interface.root_module(served.encoder, tokenizer, hub_length)
    module.weights = [weight.value for weight in served.weights]
    served.encoder.limits = limits  # Only now: the Hub's interface is traced, and is for the user's own batches.

    def encode(inputs: Inputs) -> dict[str, tf.Tensor]:
        return dict(module.encoder.__call__(limits.enforce_tokens(inputs)))

    def signatures_of(owner: Pretrained, options: ExportOptions) -> dict[str, Signature]:
        def encode_for_reply(inputs: Inputs) -> dict[str, tf.Tensor]:
            values = tf.size(inputs["input_mask"], tf.int64) * (model.config.hidden_size + 1)  # The mask goes too.
            return options.encode(options.limits.enforce("max_reply_values", values, inputs))

        vectors = token_embeddings(tokenizer, dataclasses.replace(options, encode=encode_for_reply))
        names = names_signature(owner.names_of_outputs())
        return {"token_embeddings": vectors, **names, **owner.serving_signatures(options)}

    signatures = signatures_of(served, ExportOptions(length, max_text_tokens, encode, limits))
    references = signatures_of(model, ExportOptions(length, max_text_tokens, model.encoder))
    if is_resized:  # The caller's model would cut texts elsewhere, so it answers only for ids.
        on_copy = signatures_of(served, ExportOptions(length, max_text_tokens, served.encoder))
        references |= {name: each for name, each in on_copy.items() if each.inputs[0].dtype == tf.string}
    requests = {name: warmup.sample_request(each.inputs, tokenizer, length) for name, each in signatures.items()}
    return Servable(module, signatures, references, requests, served.compute_dtype == model.compute_dtype == "float32")
