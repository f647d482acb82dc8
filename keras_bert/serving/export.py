"""Writing a model as one self-contained SavedModel."""

import os
from collections.abc import Mapping

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_bert.errors import InputError
from keras_bert.layers.graph_kind import for_a_server
from keras_bert.models.limits import RequestLimits
from keras_bert.models.pretrained import Pretrained
from keras_bert.models.signatures import Outputs, Signature
from keras_bert.serving import own_models, warmup
from keras_bert.serving.check import check_export
from keras_bert.serving.servable import servable_of
from keras_bert.storage import files
from keras_bert.training.precision import policy_for

DEFAULT_TEXT_TOKENS = 2048
DESCRIPTION_FILE = os.path.join("assets.extra", "model.json")


def export_saved_model(
    model: keras.Model,
    export_dir: files.StrPath,
    max_seq_length: int | None = None,
    dtype: str = "float32",
    max_text_tokens: int = DEFAULT_TEXT_TOKENS,
    sample_inputs: Mapping[str, ArrayLike] | None = None,
    limits: RequestLimits | None = None,
) -> str:
    """Writes a SavedModel that takes strings. It appears in `export_dir` only once it has been reloaded and checked.

    >>> path = export_saved_model(kb.BertEncoder(config, tokenizer), next_version(folder))
    >>> loaded = tf.saved_model.load(path)
    >>> sorted(loaded.signatures["serving_default"](text=tf.constant(["a good film"])))
    ['mean_output', 'pooled_output']

    Args:
        model: An encoder or a task with a tokenizer, or a Keras model of your own that holds one.
        export_dir: A new folder. For TF Serving its name is a version number; see `next_version`.
        max_seq_length: The model's own by default.
        dtype: "float32", "bfloat16" for CPUs that have it, or "auto" to choose for this machine.
        max_text_tokens: How far into a text windows reach, which bounds a request's cost.
        sample_inputs: For a model of your own: a batch by input name, for the warm-up and the check. A subclassed
            model needs it, and is called on such a dict, or on the strings if "text" is the only name.
        limits: The most that one request may ask for.
    """
    export_dir = os.fspath(export_dir)
    if not isinstance(model, keras.Model):
        raise InputError(f"Only a Keras model can be exported, not a {type(model).__name__}.")
    if files.gfile.exists(export_dir) and (not files.gfile.isdir(export_dir) or files.gfile.listdir(export_dir)):
        raise InputError(f"{export_dir} already exists. Export to a new version, such as next_version(base) gives.")
    if dtype.removeprefix("mixed_") in ("float16", "int8"):
        raise InputError("A SavedModel's dtype is float32, bfloat16 or auto. For int8, export to LiteRT.")
    policy = policy_for(dtype, training=False)
    if isinstance(model, Pretrained) and sample_inputs is not None:
        raise InputError("sample_inputs is for a Keras model of your own. Leave it out.")
    if not isinstance(model, Pretrained) and max_seq_length is not None:
        raise InputError("A model of your own reads as many tokens as its BertPreprocessor. Leave max_seq_length out.")

    limits = limits or RequestLimits()
    with files.staged(export_dir, last="saved_model.pb") as temporary, for_a_server():
        if isinstance(model, Pretrained):
            servable = servable_of(model, policy, max_seq_length, max_text_tokens, limits)
        else:
            servable = own_models.servable_of(model, policy, sample_inputs)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(servable.module, temporary, _traced(servable.signatures, limits), options)
        warmup.write_warmup(temporary, servable.requests)
        described: dict[str, object] = {"limits": vars(limits)}
        if isinstance(model, Pretrained):
            length = {"max_seq_length": model.served_lengths(max_seq_length)[0]}
            described = model.description() | length | described
        files.write_json(os.path.join(temporary, DESCRIPTION_FILE), described)
        with tf.device("CPU"):  # A GPU rounds float32 products to 10 bits, which would fail the check.
            check_export(temporary, servable)
    return export_dir


def _traced(
    signatures: dict[str, Signature], limits: RequestLimits
) -> dict[str, tf.types.experimental.ConcreteFunction]:
    """A signature that has two names is traced once."""

    def trace(signature: Signature) -> tf.types.experimental.ConcreteFunction:
        def limited(*columns: tf.Tensor) -> Outputs:
            return signature.function(*limits.enforce_size(columns))

        return tf.function(limited, input_signature=signature.inputs, autograph=False).get_concrete_function()

    graphs = {key: trace(signature) for key, signature in {id(each): each for each in signatures.values()}.items()}
    return {name: graphs[id(signature)] for name, signature in signatures.items()}


def next_version(base_dir: files.StrPath) -> str:
    """The folder for the next version under a TF Serving base path.

    >>> next_version("serving/new_model")
    'serving/new_model/1'
    """
    names = [name.rstrip("/") for name in files.gfile.listdir(base_dir)] if files.gfile.isdir(base_dir) else []
    versions = [int(name) for name in names if name.isdecimal()]
    return os.path.join(base_dir, str(max(versions, default=0) + 1))
