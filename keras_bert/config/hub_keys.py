"""Between the fields of `BertConfig` and each family's keys in Transformers' `config.json`."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from keras_bert.config.schema import Schema, schema_of
from keras_bert.errors import InputError

logger = logging.getLogger(__name__)

# "gelu" is the tanh form to the original and the erf form to Transformers. We keep the original's meaning.
_TO_HUB_ACTIVATION = {"gelu": "gelu_new", "gelu_erf": "gelu"}
_FROM_HUB_ACTIVATION = {hub: ours for ours, hub in _TO_HUB_ACTIVATION.items()} | {
    "gelu_pytorch_tanh": "gelu",
    "gelu_fast": "gelu",
    "gelu_python": "gelu_erf",
}

# Any other value of these asks for a model that ours is not.
_FIXED: dict[str, object] = {
    "position_embedding_type": "absolute",
    "add_cross_attention": False,
    "is_encoder_decoder": False,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": {},
}
_READ_ELSEWHERE = """
    model_type architectures keras_bert id2label label2id num_labels _num_labels problem_type tie_word_embeddings
    tokenizer_class finetuning_task sentence_transformers sbert_ce_default_activation_function
"""
# Records of how a model was made, options of Transformers' own code, and the defaults of its text generation.
_WITHOUT_EFFECT = """
    _name_or_path transformers_version dtype torch_dtype task_specific_params pad_token_id bos_token_id eos_token_id
    eos_token_ids sep_token_id use_cache output_past output_attentions output_hidden_states return_dict torchscript
    use_bfloat16 gradient_checkpointing chunk_size_feed_forward _attn_implementation_autoset attn_implementation
    tie_weights_ tie_encoder_decoder sinusoidal_pos_embds qa_dropout summary_last_dropout directionality pooler_fc_size
    pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type do_sample early_stopping
    length_penalty max_length min_length no_repeat_ngram_size num_beams num_return_sequences repetition_penalty
    temperature top_k top_p bad_words_ids decoder_start_token_id prefix
"""


def _key(field: str, family: Schema) -> str | None:
    key = "is_decoder" if field == "causal" else field
    return family.keys.get(key, key)


def fields_lacking(family: Schema) -> list[str]:
    return ["causal" if key == "is_decoder" else key for key, theirs in family.keys.items() if theirs is None]


def read(stored: dict[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """The values of `fields` that a `config.json` sets."""
    model_type = stored.get("model_type", "bert")
    family = schema_of(model_type)
    stored, fixed = family.restate(stored), {**_FIXED, **family.fixed}
    keys = {field: _key(field, family) for field in fields}
    fixed["is_causal"] = bool(stored.get(keys["causal"] or ""))  # It may repeat `is_decoder`, but not overrule it.
    for key, usual in fixed.items():
        if stored.get(key) not in (None, usual):
            raise InputError(f"{key}={json.dumps(stored[key]):.60} is not supported. It must be {json.dumps(usual)}.")
    known = {*keys.values(), *fixed, *family.options, *_READ_ELSEWHERE.split(), *_WITHOUT_EFFECT.split()}
    if unknown := [key for key in stored if key not in known]:
        logger.warning("Transformers does not read %s in a %s config.json, nor do we.", ", ".join(unknown), model_type)

    values = {**family.defaults, **{field: stored[key] for field, key in keys.items() if key and key in stored}}
    activation, positions = str(values.get("hidden_act", "gelu")), values.get("max_position_embeddings", 512)
    return values | {
        "family": model_type,
        "options": {key: stored[key] for key in family.options if key in stored},
        "hidden_act": _FROM_HUB_ACTIVATION.get(activation, activation),
        "max_position_embeddings": positions - family.position_offset if isinstance(positions, int) else positions,
    }


def write(fields: dict[str, Any]) -> dict[str, Any]:
    values = dict(fields)
    model_type = values.pop("family", "bert")
    family, options = schema_of(model_type), values.pop("options", {})
    values["hidden_act"] = _TO_HUB_ACTIVATION.get(values["hidden_act"], values["hidden_act"])
    values["max_position_embeddings"] += family.position_offset
    stored = {key: value for field, value in values.items() if (key := _key(field, family))}
    return {**stored, **family.fixed, **family.options, **options, "model_type": model_type}
