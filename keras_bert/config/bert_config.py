"""The shape of a BERT encoder, and the published sizes."""

import dataclasses
from typing import Any

from keras_bert.config import hub_keys
from keras_bert.config.schema import schema_of
from keras_bert.errors import InputError
from keras_bert.storage import files

MIN_SEQ_LENGTH = 3  # [CLS], one token and [SEP].

# Name: (blocks, hidden size). Each has heads of 64 and a feed-forward layer four times as wide.
PRESETS = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}

_ACTIVATIONS = ("gelu", "gelu_erf", "relu", "silu", "tanh", "linear")
_LATER_FIELDS = ("family", "embedding_size", "classifier_dropout", "options")  # The original's file has no such keys.


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The keys of the original's `bert_config.json`, with BERT-base as the default.

    `hidden_act` is "gelu" (the original's tanh form), "gelu_erf", "relu", "silu", "tanh" or "linear".
    With `causal`, a token attends only to itself and to earlier tokens.
    `family` is the `model_type` of Transformers, such as "bert" or "roberta". `max_position_embeddings` is always the
    most tokens that the model reads: 512, where RoBERTa's `config.json` says 514.
    `embedding_size` is ELECTRA's, if it is not `hidden_size`. `classifier_dropout` replaces the rate before a head.
    `options` holds keys that only this family has, such as ModernBERT's `local_attention`.

    >>> BertConfig.preset("tiny", vocab_size=8000).hidden_size
    128
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    causal: bool = False
    family: str = "bert"
    embedding_size: int | None = None
    classifier_dropout: float | None = None
    options: dict[str, float | str] | None = dataclasses.field(default=None, hash=False)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if field.type in (int, int | None) and not (isinstance(value, int) and value > 0):
                raise InputError(f"{field.name} must be a positive whole number, but is {value!r}.")
            if field.type in (float, float | None) and not (isinstance(value, int | float) and 0 <= value < 1):
                raise InputError(f"{field.name} must be at least 0 and below 1, but is {value!r}.")
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size ({self.hidden_size}) must be a multiple of "
                f"num_attention_heads ({self.num_attention_heads})."
            )
        if self.hidden_act not in _ACTIVATIONS:
            raise InputError(f"hidden_act must be one of {', '.join(_ACTIVATIONS)}, but is {self.hidden_act!r}.")
        for name in hub_keys.fields_lacking(schema_of(self.family)):
            if getattr(self, name) != getattr(BertConfig, name):
                raise InputError(f"{name} is {getattr(self, name)}, but the family {self.family} has no such setting.")
        object.__setattr__(self, "options", self._unusual_options() or None)

    def _unusual_options(self) -> dict[str, float | str]:
        usual, given = schema_of(self.family).options, self.options or {}
        for name, value in given.items():
            if name not in usual:
                raise InputError(f"The family {self.family} has no option {name}.")
            kind = int | float if isinstance(usual[name], float) else type(usual[name])
            if not isinstance(value, kind) or not (isinstance(value, str) or value > 0 or value == usual[name]):
                raise InputError(f"{name} cannot be {value!r}. It is usually {usual[name]!r}.")
        return {name: value for name, value in given.items() if value != usual[name]}

    def option(self, name: str) -> Any:
        return (self.options or {}).get(name, schema_of(self.family).options[name])

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def head_dropout(self) -> float:
        return self.hidden_dropout_prob if self.classifier_dropout is None else self.classifier_dropout

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "BertConfig":
        """One of tiny, mini, small, medium, base and large, with any `changes`."""
        if name not in PRESETS:
            raise InputError(f"There is no size called {name!r}. Choose from {', '.join(PRESETS)}.")
        blocks, width = PRESETS[name]
        config = cls(
            hidden_size=width, num_hidden_layers=blocks, num_attention_heads=width // 64, intermediate_size=4 * width
        )
        return config.replace(**changes)

    @classmethod
    def from_json_file(cls, path: files.StrPath) -> "BertConfig":
        """Reads the original's `bert_config.json`, or a `config.json` of Transformers."""
        values = files.read_json(path)
        try:
            return cls.from_hub_dict(values) if "model_type" in values else cls.from_dict(values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "BertConfig":
        """Takes the keys that shape the encoder. Published files carry others that nothing reads."""
        if "vocab_size" not in values:
            raise InputError("vocab_size is missing, so this is not a BERT configuration.")
        return cls(**{field.name: values[field.name] for field in dataclasses.fields(cls) if field.name in values})

    @classmethod
    def from_hub_dict(cls, values: dict[str, Any]) -> "BertConfig":
        """From Transformers' `config.json`. A key that would change the outputs is honoured or refused."""
        return cls.from_dict(hub_keys.read(values, [field.name for field in dataclasses.fields(cls)]))

    def check_seq_length(self, max_seq_length: int) -> None:
        if not MIN_SEQ_LENGTH <= max_seq_length <= self.max_position_embeddings:
            raise InputError(
                f"max_seq_length is {max_seq_length}, but this model reads from {MIN_SEQ_LENGTH} "
                f"to {self.max_position_embeddings} tokens."
            )

    def to_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        unused = [name for name in _LATER_FIELDS if values[name] == getattr(BertConfig, name)]
        return {name: value for name, value in values.items() if name not in unused}

    def to_hub_dict(self) -> dict[str, Any]:
        values = self.to_dict() | {"embedding_size": self.embedding_width}
        if "classifier_dropout" in schema_of(self.family).defaults:
            values["classifier_dropout"] = self.head_dropout
        return hub_keys.write(values)

    def replace(self, **changes: Any) -> "BertConfig":
        return dataclasses.replace(self, **changes)
