"""Extractive question answering, as for SQuAD."""

from collections.abc import Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.config.bert_config import BertConfig
from keras_bert.datafiles.squad import SquadFile, texts_of
from keras_bert.errors import InputError
from keras_bert.feeding.questions import QuestionEncoding
from keras_bert.layers.layout import MASKED
from keras_bert.layers.scorer import Parts
from keras_bert.models import windowed
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.pretrained import Claim
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import BertTask, TaskOptions
from keras_bert.scoring import answer_spans, reports
from keras_bert.text import windows
from keras_bert.text.codepoints import Tokens
from keras_bert.text.packing import Inputs
from keras_bert.text.preprocessor import to_segments
from keras_bert.text.special_tokens import BERT_TOKENS
from keras_bert.text.strings import to_python
from keras_bert.training.objectives import Objective, cross_entropy

_ANSWER_FIELDS = ("answer", "score", "start", "end")


@keras.saving.register_keras_serializable(package="keras_bert")
class BertQuestionAnswerer(BertTask):
    """Finds the span of a context that answers a question.

    `fit` takes `(questions, contexts)` and, for each, the answer as `(start, end)` character offsets, as
    `{"text": ..., "answer_start": ...}`, as a string that occurs in the context, or as None when there is none.
    `predict` gives start and end logits, [windows, length, 2]; `answer` gives the answer.

    >>> model = BertQuestionAnswerer(config, tokenizer=tokenizer)
    >>> model.answer("who sat", "Ada")["answer"]
    'Ada'

    Args:
        config: A `BertConfig` or a `BertEncoder`.
        max_query_length: The most tokens of a question that are read.
        max_answer_length: The most tokens in an answer.
        n_best_size: How many candidates an answer's score is a probability among.
        null_threshold: For data like SQuAD 2.0: by how much "no answer" must win. None always answers.
        doc_stride: How many tokens apart windows start.
    """

    ARCHITECTURE = "BertForQuestionAnswering"
    USAGE = 'answer("A question?", "A text that holds the answer.")'
    OTHER_TENSOR_NAMES = {"cls.squad.weight": "qa_outputs.weight", "cls.squad.bias": "qa_outputs.bias"}  # noqa: RUF012
    DEFAULT_LENGTH = 384
    CUTS_TEXT = False
    PREDICTION_SETTINGS = ("max_answer_length", "n_best_size", "null_threshold")

    def __init__(
        self,
        config: BertConfig | BertEncoder,
        max_query_length: int | None = None,
        max_answer_length: int = 30,
        n_best_size: int = 20,
        null_threshold: float | None = None,
        doc_stride: int | None = None,
        **kwargs: Unpack[TaskOptions],
    ) -> None:
        super().__init__(config, **kwargs)
        self.doc_stride = windowed.stride_for(self.max_seq_length, doc_stride)
        self.max_query_length = min(64, self.max_seq_length // 2 - 1) if max_query_length is None else max_query_length
        special_tokens = self.tokenizer.vocabulary.special_tokens if self.tokenizer else BERT_TOKENS
        if self.max_query_length + special_tokens.positions(2) >= self.max_seq_length:
            raise InputError(
                f"max_query_length ({self.max_query_length}) leaves no room for the context "
                f"in max_seq_length ({self.max_seq_length})."
            )
        self.max_answer_length = max_answer_length
        self.n_best_size = n_best_size
        self.null_threshold = null_threshold
        self.head = self.output_layer(2, "span")

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        logits = self.head(self.encoder.tokens(inputs, training))
        if "input_mask" not in inputs:
            return logits
        return tf.where(tf.cast(inputs["input_mask"][..., None], tf.bool), logits, MASKED)

    def heads(self) -> Parts:
        return {"qa_outputs": self.head}

    def objectives(self) -> Objective:
        return Objective(loss=_span_loss)

    def serving_signatures(self, options: ExportOptions) -> dict[str, Signature]:
        def serve(texts: tuple[tf.Tensor, ...]) -> Outputs:
            questions, contexts = texts[0], windowed.admitted(texts[1], self.require_tokenizer(), options)
            found, tokens = self.encoding().slide(questions, contexts, options.max_text_tokens, pad_to_longest=True)
            chosen = self._choose(self._best_spans(self(found.inputs, training=False), found, tokens, contexts))
            return {name: chosen[name] for name in _ANSWER_FIELDS} | {"truncated": found.truncated}

        return {
            "serving_default": Signature.on_texts(serve, "question", "context"),
            "token_ids": windowed.logits_signature(self),
        }

    @classmethod
    def claim(cls, stored: StoredModel) -> Claim:
        if "qa_outputs.weight" not in stored.tensors:
            return Claim.NONE
        return super().claim(stored) if stored.is_ours else Claim.NAMED

    # Finished results.

    def answer(
        self,
        question: str | Sequence[str],
        context: str | Sequence[str],
        batch_size: int | None = None,
        top_k: int | None = None,
    ) -> Any:
        """`{"answer", "score", "start", "end"}` with `answer == context[start:end]`, or a list of them for lists.

        With `top_k`, each is a list of up to so many candidates, best first.
        """
        if top_k is not None and not 1 <= top_k <= self.n_best_size:
            raise InputError(f"top_k must be from 1 to n_best_size, {self.n_best_size}, but is {top_k}.")
        questions = [question] if isinstance(question, str) else list(question)
        contexts = [context] * len(questions) if isinstance(context, str) else list(context)
        found = self.candidates(questions, contexts, batch_size)
        chosen = self.predictor().on_host(self._choose, found)
        if top_k:
            columns = dict(
                zip(_ANSWER_FIELDS, (found.text, chosen["probabilities"], found.start, found.end), strict=True)
            )
            answers: list[Any] = [each[:top_k] for each in self.ranked(found, columns, by="score")]
        else:
            rows = zip(*(to_python(chosen[name]) for name in _ANSWER_FIELDS), strict=True)
            answers = [dict(zip(_ANSWER_FIELDS, row, strict=True)) for row in rows]
        return answers[0] if isinstance(question, str) else answers

    def candidates(
        self, questions: Sequence[str], contexts: Sequence[str], batch_size: int | None = None
    ) -> answer_spans.Candidates:
        """The best spans for each question."""
        parts, predictor = [], self.predictor()
        for part in predictor.parts(to_segments((list(questions), list(contexts)))):
            found, tokens = predictor.on_host(self.encoding().slide, *part, None, True)
            logits = windowed.logits_of(self, found, batch_size)
            parts.append(predictor.on_host(self._best_spans, logits, found, tokens, part[1]))
        return answer_spans.Candidates(*(tf.concat(columns, 0) for columns in zip(*parts, strict=True)))

    def score_names(self, examples: SquadFile) -> tuple[str, ...]:
        return ("f1", "exact_match") if self.null_threshold is None else ("f1", "exact_match", "best_f1")

    def score(
        self, examples: SquadFile, batch_size: int | None = None, found: answer_spans.Candidates | None = None
    ) -> reports.Report:
        """`found` are its `candidates` for these questions, if those are known already."""
        found = found or self.candidates(*texts_of(examples.questions), batch_size)
        return reports.for_answers(examples, found, self.null_threshold)

    def ranked(
        self, found: answer_spans.Candidates, columns: dict[str, tf.Tensor], by: str
    ) -> list[list[dict[str, Any]]]:
        """For each question, these columns of the candidates that it may be answered with, best first."""
        lists = []
        for valid, *fields in zip(to_python(found.valid), *map(to_python, columns.values()), strict=True):
            valid[0] = self.null_threshold is not None or not valid[1]  # "No answer".
            entries = [dict(zip(columns, row, strict=True)) for keep, *row in zip(valid, *fields, strict=True) if keep]
            lists.append(sorted(entries, key=lambda entry: -entry[by]))
        return lists

    def _best_spans(
        self, logits: tf.Tensor, found: windows.Windows, tokens: Tokens, contexts: tf.Tensor
    ) -> answer_spans.Candidates:
        return answer_spans.best_spans(logits, found, tokens, contexts, self.max_answer_length, self.n_best_size)

    def _choose(self, candidates: answer_spans.Candidates) -> Outputs:
        return answer_spans.choose(candidates, self.null_threshold)

    def encoding(self) -> QuestionEncoding:
        lengths = self.max_seq_length, self.doc_stride, self.max_query_length
        return super().encoding().as_a(QuestionEncoding, self.require_tokenizer, *lengths)


def _span_loss(positions: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return (cross_entropy(positions[:, 0], logits[..., 0]) + cross_entropy(positions[:, 1], logits[..., 1])) / 2
