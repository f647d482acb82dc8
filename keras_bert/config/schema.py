"""How a family spells its `config.json`, and the one table of families."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from keras_bert.errors import InputError


@dataclasses.dataclass(frozen=True)
class Schema:
    """The part of a `Family` that is needed to read its configuration. The defaults are BERT's.

    Attributes:
        tokenizer_class: Where the source names none. It decides the special tokens.
        keys: Its names for keys of `config.json`. None is a key that it lacks.
        defaults: Values that `config.json` may leave out, where they are not BERT's.
        fixed: Keys of its own that must have these values.
        position_offset: Rows at the top of the stored position table that no token reads.
        options: Keys of its own that `BertConfig.options` may set, with their defaults.
        restate: Rewrites a `config.json` that says the same in other words, or refuses it.
    """

    tokenizer_class: str = "BertTokenizer"
    keys: Mapping[str, str | None] = dataclasses.field(default_factory=lambda: {"embedding_size": None})
    defaults: Mapping[str, object] = dataclasses.field(default_factory=dict)
    fixed: Mapping[str, object] = dataclasses.field(default_factory=dict)
    position_offset: int = 0
    options: Mapping[str, float | str] = dataclasses.field(default_factory=dict)
    restate: Callable[[dict[str, Any]], dict[str, Any]] = dict


FAMILIES: dict[str, Schema] = {}  # By `model_type`. `keras_bert.families` fills it.


def schema_of(model_type: object) -> Schema:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(f"the model type is {model_type!r}, not BERT or a relative ({', '.join(FAMILIES)}).")
    return FAMILIES[model_type]
