"""BERT and its relatives. They share one block, and differ in what this table says."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from keras_bert.errors import InputError


class Markers(NamedTuple):
    """The special tokens, and how they frame a pair: `cls` A `sep` B `sep`."""

    pad: str
    unk: str
    cls: str
    sep: str
    mask: str
    double_sep: bool = False  # Two separators stand between A and B.
    segment_ids: bool = True  # B's tokens have type 1.

    @property
    def tokens(self) -> tuple[str, ...]:
        return self.pad, self.unk, self.cls, self.sep, self.mask

    def positions(self, segments: int) -> int:
        """How many positions they take in a row of one or two segments."""
        return 2 if segments == 1 else 3 + self.double_sep


BERT_MARKERS = Markers("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
ROBERTA_MARKERS = Markers("<pad>", "<unk>", "<s>", "</s>", "<mask>", double_sep=True, segment_ids=False)


Spellings = tuple[tuple[str, str], ...]  # A part of a tensor's name in BERT, and in this family.


@dataclasses.dataclass(frozen=True)
class Family:
    """A family as Transformers stores it. The defaults are BERT's.

    Attributes:
        class_name: What its classes' names begin with.
        causal_class: How the name of its left-to-right language model ends.
        prefix: Of the encoder's tensors, in a model that has a head.
        tokenizer_class: Where the source names none. It decides the markers.
        keys: Its names for keys of `config.json`. None is a key that it lacks.
        defaults: Values that `config.json` may leave out, where they are not BERT's.
        fixed: Keys of its own that must have these values.
        position_offset: Rows at the top of the stored position table that no token reads.
        has_segments: Whether it has segment embeddings.
        has_next_sentence: Whether it has the next-sentence task.
        pooler_act: A classifier is a dense layer on the first token, this Keras activation, and the output layer.
        masked_lm_act: The activation in the masked-LM head, if not `hidden_act`.
        tensors: Its spellings of tensors' names.
        head_tensors: Further ones for some heads, by the end of the class's name.
    """

    class_name: str = "Bert"
    causal_class: str = "ForCausalLM"
    prefix: str = "bert."
    tokenizer_class: str = "BertTokenizer"
    keys: Mapping[str, str | None] = dataclasses.field(default_factory=lambda: {"embedding_size": None})
    defaults: Mapping[str, object] = dataclasses.field(default_factory=dict)
    fixed: Mapping[str, object] = dataclasses.field(default_factory=dict)
    position_offset: int = 0
    has_segments: bool = True
    has_next_sentence: bool = False
    pooler_act: str = "tanh"
    masked_lm_act: str | None = None
    tensors: Spellings = ()
    head_tensors: Mapping[str, Spellings] = dataclasses.field(default_factory=dict)


_TWO_LAYER_CLASSIFIER = (("pooler.dense", "classifier.dense"), ("classifier", "classifier.out_proj"))

_ROBERTA = Family(
    class_name="Roberta",
    prefix="roberta.",
    tokenizer_class="RobertaTokenizer",
    fixed={"pad_token_id": 1},  # Positions count from the next number.
    position_offset=2,
    masked_lm_act="gelu_erf",
    tensors=(
        ("cls.predictions.transform.dense", "lm_head.dense"),
        ("cls.predictions.transform.LayerNorm", "lm_head.layer_norm"),
        ("cls.predictions", "lm_head"),
    ),
    head_tensors={"ForSequenceClassification": _TWO_LAYER_CLASSIFIER},
)

FAMILIES = {
    "bert": Family(causal_class="LMHeadModel", has_next_sentence=True),
    "distilbert": Family(
        class_name="DistilBert",
        prefix="distilbert.",
        keys={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
            "classifier_dropout": "seq_classif_dropout",
            **dict.fromkeys(("embedding_size", "type_vocab_size", "layer_norm_eps", "is_decoder")),
        },
        defaults={"num_hidden_layers": 6, "classifier_dropout": 0.2},
        has_segments=False,
        pooler_act="relu",
        tensors=(
            ("encoder.layer", "transformer.layer"),
            ("attention.self.query", "attention.q_lin"),
            ("attention.self.key", "attention.k_lin"),
            ("attention.self.value", "attention.v_lin"),
            ("attention.output.dense", "attention.out_lin"),
            ("attention.output.LayerNorm", "sa_layer_norm"),
            ("intermediate.dense", "ffn.lin1"),
            ("output.dense", "ffn.lin2"),
            ("output.LayerNorm", "output_layer_norm"),
            ("pooler.dense", "pre_classifier"),
            ("cls.predictions.transform.dense", "vocab_transform"),
            ("cls.predictions.transform.LayerNorm", "vocab_layer_norm"),
            ("cls.predictions.decoder.weight", "vocab_projector.weight"),
            ("cls.predictions.bias", "vocab_projector.bias"),
        ),
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": dataclasses.replace(_ROBERTA, class_name="XLMRoberta", tokenizer_class="XLMRobertaTokenizer"),
    "electra": Family(
        class_name="Electra",
        prefix="electra.",
        keys={},
        defaults={"embedding_size": 128, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024},
        fixed={"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"},
        pooler_act="gelu",
        masked_lm_act="gelu_erf",
        tensors=(
            ("cls.predictions.transform", "generator_predictions"),
            ("cls.predictions.decoder.weight", "generator_lm_head.weight"),
            ("cls.predictions.bias", "generator_lm_head.bias"),
        ),
        head_tensors={
            "ForSequenceClassification": _TWO_LAYER_CLASSIFIER,
            "ForMultipleChoice": (("pooler.dense", "sequence_summary.summary"),),
        },
    ),
}


def named(model_type: object) -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(f"the model type is {model_type!r}, not BERT or a relative ({', '.join(FAMILIES)}).")
    return FAMILIES[model_type]
