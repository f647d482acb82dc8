"""What the encoder and every task share: `from_pretrained`, `save_pretrained` and copies."""

import dataclasses
import enum
import logging
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints import reading, writing
from keras_bert.checkpoints.bindings import Binding, check_complete
from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.errors import InputError
from keras_bert.internals import PrebuiltModel
from keras_bert.layers import dense, graph_kind, initializers
from keras_bert.layers.embeddings import WORDS
from keras_bert.models.settings import Settings
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.sources import file_names
from keras_bert.sources.source import Source, resolve
from keras_bert.storage import files
from keras_bert.text.packing import Inputs, id_specs
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


class Claim(enum.IntEnum):
    """How surely a source holds a given kind of model. The surest claim wins."""

    NONE = 0
    ENCODER = 1
    PRETRAINING_HEAD = 2
    TASK_HEAD = 3
    NAMED = 4


class Pretrained(PrebuiltModel):
    """A model whose constructor takes a `BertConfig`, `tokenizer`, `dtype` and its `settings`."""

    ARCHITECTURE: ClassVar[str] = ""  # The name that a model folder knows this kind of model by.
    OTHER_TENSOR_NAMES: ClassVar[Mapping[str, str | None]] = {}  # Other programs' names for the head's tensors.
    WORD_TENSORS: ClassVar[tuple[str, ...]] = ()  # The head's tensors that have a row for each token.
    ID_RANK: ClassVar[int] = 2  # Of a batch of ids.
    config: BertConfig
    tokenizer: BertTokenizer | None
    load_report: reading.LoadReport | None = None

    def require_tokenizer(self) -> BertTokenizer:
        if self.tokenizer is None:
            raise InputError("This model has no vocabulary, so it cannot take text. Build it with tokenizer=.")
        return self.tokenizer

    def bindings(self) -> list[Binding]:
        """Every variable, with the names it is stored under."""
        raise NotImplementedError

    @classmethod
    def setting_names(cls) -> tuple[str, ...]:
        """The constructor's other arguments."""
        return ()

    def settings(self) -> Settings:
        return {}

    def description(self) -> dict[str, Any]:
        """For the clients of an export."""
        casing = self.tokenizer.vocabulary.casing if self.tokenizer else {}
        return {
            "format_version": 1,
            "model": type(self).__name__,
            **casing,
            **self.settings(),
            **self.names_of_outputs(),
        }

    def names_of_outputs(self) -> dict[str, list[str]]:
        """What each of a head's logits stands for."""
        return {}

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        raise NotImplementedError

    def named_outputs(self, inputs: Inputs) -> Outputs:
        """What `call` gives, for a format that has no strings to finish it with."""
        outputs = self(inputs, training=False)
        return outputs if isinstance(outputs, dict) else {"logits": outputs}

    def beyond_ids(self) -> str | None:
        """A setting that changes the result for a text, but cannot act on a row of ids alone."""
        return None

    def require_ids_suffice(self, format: str) -> None:
        if setting := self.beyond_ids():
            raise InputError(f"{format} takes ids, so it cannot honour {setting}. Use export_saved_model.")

    def export(self, filepath: str, format: str = "tf_saved_model", *args: Any, **kwargs: Any) -> None:
        """Keras's own export, which takes the three id inputs. `kb.export_saved_model` takes strings."""
        self.require_ids_suffice(f"An export in Keras's format {format}")
        if len(args) < 2:
            kwargs.setdefault("input_signature", [id_specs(self.ID_RANK)])
        with graph_kind.for_a_server() if format == "tf_saved_model" else graph_kind.plain_ops():
            super().export(filepath, format, *args, **kwargs)

    def served_lengths(self, max_seq_length: int | None) -> tuple[int, int]:
        """The tokens that an export reads, and those that its Hub preprocessor pads to."""
        length = max_seq_length or self.config.max_position_embeddings
        return length, max_seq_length or min(length, 128)

    def _hub_config(self) -> dict[str, Any]:
        own = {"format_version": file_names.FORMAT_VERSION, **self.settings()}
        return {"architectures": [self.ARCHITECTURE], **self.config.to_hub_dict(), "keras_bert": own}

    @classmethod
    def claim(cls, stored: StoredModel) -> Claim:
        """Whether the source holds this kind of model. Its tensors have this class's names for them."""
        return Claim.NAMED if cls.ARCHITECTURE in stored.architectures else Claim.NONE

    @classmethod
    def _adopt_head(cls, stored: StoredModel, given: Settings) -> Settings | None:
        """The settings of a stored head of this kind, or None if the `given` ones call for a new head."""
        return stored.settings

    @classmethod
    def _merged(cls, stored: Settings, given: Settings) -> Settings:
        return stored | given

    @classmethod
    def from_pretrained(
        cls,
        source: files.StrPath | Source | StoredModel,
        *,
        config: BertConfig | None = None,
        tokenizer: BertTokenizer | None = None,
        do_lower_case: bool | None = None,
        strip_accents: bool | None = None,
        revision: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Loads a Hub name, a model folder or a TF1 checkpoint, with its head if that fits this class.

        What was loaded, what is new and what was unused is logged, and kept as `load_report`.

        Args:
            source: Where the model is.
            config: For a TF1 checkpoint with no `bert_config.json` beside it.
            tokenizer: In place of the source's own.
            do_lower_case: For a source that records no casing, or one that its vocabulary contradicts.
            strip_accents: Likewise.
            revision: A branch, tag or commit of a Hub model.
            **kwargs: Arguments of the constructor, or fields of `BertConfig` such as `hidden_dropout_prob`.
        """
        stored = source if isinstance(source, StoredModel) else StoredModel.open(resolve(source, revision))
        stored, source = cls._with_own_files(stored), stored.source
        fields = [field.name for field in dataclasses.fields(BertConfig) if field.name in kwargs]
        config = (config or source.config).replace(**{name: kwargs.pop(name) for name in fields})
        stored.check_size(config)
        source.warn_if_unfinished()
        if tokenizer is None and (vocabulary := Vocabulary.from_source(source, do_lower_case, strip_accents)):
            tokenizer = BertTokenizer(vocabulary)
        if tokenizer and len(tokenizer.vocabulary.pieces) <= config.vocab_size < tokenizer.vocab_size:
            first = tokenizer.vocabulary.tokens[config.vocab_size]
            raise InputError(
                f"{source.name} has no embedding for the added token {first!r}. "
                "Take it out of the tokenizer's files, and add it with the model's with_tokens()."
            )

        same_kind = cls.is_stored_in(stored)
        stored = stored.renamed(cls.OTHER_TENSOR_NAMES)
        head = cls._adopt_head(stored, kwargs) if same_kind else None
        with initializers.loading():
            model = cls(config, tokenizer=tokenizer, **cls._merged(head or {}, kwargs))
        tensors = stored.tensors if head is None else model._tensors_of(stored)
        report = reading.load_bindings(model.bindings(), tensors, source.name, head is not None)
        model.load_report = dataclasses.replace(report, commit=source.commit)
        logger.log(logging.WARNING if report.new or report.unused else logging.INFO, "%s", report)
        return model

    def _tensors_of(self, stored: StoredModel) -> dict[str, reading.StoredTensor]:
        """Those of a source whose head is kept, as this model's head needs them."""
        return stored.tensors

    @classmethod
    def _with_own_files(cls, stored: StoredModel) -> StoredModel:
        """For a kind of model that keeps settings or weights in further files."""
        return stored

    @classmethod
    def is_stored_in(cls, stored: StoredModel) -> bool:
        return surest_class(stored, cls).ARCHITECTURE == cls.ARCHITECTURE

    def save_pretrained(self, folder: files.StrPath, overwrite: bool = False) -> None:
        """Writes a model folder: weights, configuration, vocabulary, casing and label names."""
        vocabulary = self.tokenizer.vocabulary if self.tokenizer else None
        if not overwrite:
            writing.refuse_existing_model(folder, "Choose another folder, or pass overwrite=True.", vocabulary)
        writing.write_folder(folder, self._stored_contents(), vocabulary)

    def _stored_contents(self) -> writing.Contents:
        return writing.Contents(self.every_binding(), self._hub_config())

    def every_binding(self) -> list[Binding]:
        """`bindings`, or an error if they leave a weight out."""
        bindings = self.bindings()
        check_complete(bindings, self.weights)
        return bindings

    def copy(
        self, config: BertConfig | None = None, weights: dict[str, np.ndarray] | None = None, **changes: Any
    ) -> Self:
        """An uncompiled model with these weights, or others by stored name, and `changes` to its arguments."""
        bindings = self.every_binding()
        arguments = {"tokenizer": self.tokenizer, "dtype": self.dtype_policy.name, **self.settings(), **changes}
        with initializers.loading():
            model = type(self)(config or self.config, **arguments)
        model.encoder.passes_mask = self.encoder.passes_mask
        if weights is None:
            for target, origin in zip(model.bindings(), bindings, strict=True):
                target.variable.assign(tf.cast(origin.value(), target.variable.dtype))
        else:
            tensors = {name: reading.StoredTensor(value.shape, value.copy) for name, value in weights.items()}
            reading.load_bindings(model.bindings(), tensors, "The copy", load_head=True)
        return model

    def with_tokens(self, tokens: Sequence[str], special: bool = False, single_word: bool = False) -> Self:
        """An uncompiled copy whose tokenizer keeps each of `tokens` whole. See `BertTokenizer.with_tokens`.

        A new token's embedding starts as the mean of the pieces that it used to be split into.
        """
        old = self.require_tokenizer()
        new = old.with_tokens(tokens, special, single_word)
        spaced = [" " + token for token in new.vocabulary.tokens[old.vocab_size :]]
        return self.with_vocabulary(new, [ids or [old.vocabulary.unk_id] for ids in old(spaced).to_list()])

    def with_vocabulary(self, tokenizer: BertTokenizer, pieces: Sequence[Sequence[int]]) -> Self:
        """A copy for a tokenizer that has more tokens at its end. Each starts as the mean of its `pieces`."""
        weights, first = writing.binding_values(self.every_binding()), self.require_tokenizer().vocab_size
        for name in (WORDS, *self.WORD_TENSORS):
            means = [weights[name][list(ids)].mean(0, keepdims=True) for ids in pieces]
            weights[name] = np.concatenate([weights[name][:first], *means, weights[name][first + len(means) :]])
        return self.copy(self.config.replace(vocab_size=len(weights[WORDS])), weights, tokenizer=tokenizer)

    def quantize(self, *args: Any, **kwargs: Any) -> NoReturn:
        dense.refuse_quantizing()


def surest_class(stored: StoredModel, *others: type[Pretrained]) -> type[Pretrained]:
    """Of the models that are registered with Keras, and `others`, the first with the best claim."""
    known = [each for each in keras.saving.get_custom_objects().values() if isinstance(each, type)]
    candidates = [each for each in [*known, *others] if issubclass(each, Pretrained)]
    return max(candidates, key=lambda cls: cls.claim(stored.renamed(cls.OTHER_TENSOR_NAMES)))
