"""The shape of a BERT encoder, and the published sizes."""

import dataclasses
from typing import Any

from keras_bert import files
from keras_bert.errors import InputError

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

# "gelu" is the tanh form to the original and the erf form to Transformers. We keep the original's meaning.
_TO_HUB_ACTIVATION = {"gelu": "gelu_new", "gelu_erf": "gelu", "relu": "relu", "tanh": "tanh", "linear": "linear"}
_FROM_HUB_ACTIVATION = {hub: ours for ours, hub in _TO_HUB_ACTIVATION.items()} | {
    "gelu_pytorch_tanh": "gelu",
    "gelu_fast": "gelu",
    "gelu_python": "gelu_erf",
}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The keys of the original's `bert_config.json`, with BERT-base as the default.

    `hidden_act` is "gelu" (the original's tanh form), "gelu_erf", "relu", "tanh" or "linear".
    With `causal`, a token attends only to itself and to earlier tokens.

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

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (isinstance(value, int) and value > 0):
                raise InputError(f"{field.name} must be a positive whole number, but is {value!r}.")
            if field.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise InputError(f"{field.name} must be at least 0 and below 1, but is {value!r}.")
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size ({self.hidden_size}) must be a multiple of "
                f"num_attention_heads ({self.num_attention_heads})."
            )
        if self.hidden_act not in _TO_HUB_ACTIVATION:
            raise InputError(f"hidden_act must be one of {', '.join(_TO_HUB_ACTIVATION)}, but is {self.hidden_act!r}.")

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
        if values.get("model_type", "bert") != "bert":
            raise InputError(f"the model type is {values['model_type']!r}, not BERT.")
        if values.get("position_embedding_type", "absolute") != "absolute":
            raise InputError(f"{values['position_embedding_type']!r} positions are not BERT's absolute ones.")
        activation = values.get("hidden_act", "gelu")
        activation = _FROM_HUB_ACTIVATION.get(activation, activation)
        return cls.from_dict(values | {"hidden_act": activation, "causal": values.get("is_decoder", False)})

    def check_seq_length(self, max_seq_length: int) -> None:
        if not MIN_SEQ_LENGTH <= max_seq_length <= self.max_position_embeddings:
            raise InputError(
                f"max_seq_length is {max_seq_length}, but this model reads from {MIN_SEQ_LENGTH} "
                f"to {self.max_position_embeddings} tokens."
            )

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def to_hub_dict(self) -> dict[str, Any]:
        values = self.to_dict()
        values["is_decoder"] = values.pop("causal")
        return values | {"model_type": "bert", "hidden_act": _TO_HUB_ACTIVATION[self.hidden_act]}

    def replace(self, **changes: Any) -> "BertConfig":
        return dataclasses.replace(self, **changes)
