"""Extractive question answering, as for SQuAD."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import keras
import numpy as np
import tensorflow as tf

from keras_bert.checkpoints.reading import StoredModel
from keras_bert.checkpoints.slots import Parts
from keras_bert.config import BertConfig
from keras_bert.errors import InputError
from keras_bert.families import BERT_MARKERS
from keras_bert.layers.layout import MASKED
from keras_bert.models import windowed
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.feeding import records
from keras_bert.models.feeding.columns import Data, check_same_count
from keras_bert.models.pretrained import Claim
from keras_bert.models.signatures import ExportOptions, Outputs, Signature
from keras_bert.models.task import BertTask, TaskOptions
from keras_bert.tasks import spans
from keras_bert.text import windows
from keras_bert.text.codepoints import Tokens
from keras_bert.text.packing import Inputs, Segment
from keras_bert.text.preprocessor import to_segments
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
    OTHER_TENSOR_NAMES = {"cls.squad.weight": "qa_outputs.weight", "cls.squad.bias": "qa_outputs.bias"}  # noqa: RUF012
    DEFAULT_LENGTH = 384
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
        markers = self.tokenizer.vocabulary.markers if self.tokenizer else BERT_MARKERS
        if self.max_query_length + markers.positions(2) >= self.max_seq_length:
            raise InputError(
                f"max_query_length ({self.max_query_length}) leaves no room for the context "
                f"in max_seq_length ({self.max_seq_length})."
            )
        self.max_answer_length = max_answer_length
        self.n_best_size = n_best_size
        self.null_threshold = null_threshold
        self.head = self.output_layer(2, "span")

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        logits = self.head(self.encoder(inputs, training=training)["sequence_output"])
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
            found, tokens = self._windows(questions, contexts, options.max_text_tokens, pad_to_longest=True)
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
        chosen = self.traced(self._choose, found)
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
    ) -> spans.Candidates:
        """The best spans for each question."""
        parts = []
        for part in self.in_parts(to_segments((list(questions), list(contexts)))):
            found, tokens = self.traced(self._windows, *part, None, not self.static_shapes)
            logits = windowed.window_logits(self, found, batch_size)
            parts.append(self.traced(self._best_spans, logits, found, tokens, part[1]))
        return spans.Candidates(*(tf.concat(columns, 0) for columns in zip(*parts, strict=True)))

    def ranked(self, found: spans.Candidates, columns: dict[str, tf.Tensor], by: str) -> list[list[dict[str, Any]]]:
        """For each question, these columns of the candidates that it may be answered with, best first."""
        lists = []
        for valid, *fields in zip(to_python(found.valid), *map(to_python, columns.values()), strict=True):
            valid[0] = self.null_threshold is not None or not valid[1]  # "No answer".
            entries = [dict(zip(columns, row, strict=True)) for keep, *row in zip(valid, *fields, strict=True) if keep]
            lists.append(sorted(entries, key=lambda entry: -entry[by]))
        return lists

    def _windows(
        self, questions: tf.Tensor, contexts: tf.Tensor, max_tokens: int | None = None, pad_to_longest: bool = False
    ) -> tuple[windows.Windows, Tokens]:
        tokenizer = self.require_tokenizer()
        query = Segment.of(tokenizer.call(tokenizer.shorten(questions, self.max_query_length)))
        tokens = tokenizer.tokenize_with_offsets(contexts)
        found = windows.slide(
            Segment.of(tokens.ids),
            tokenizer.vocabulary,
            self.max_seq_length,
            self.doc_stride,
            prefix=query.at_most(self.max_query_length),
            max_tokens=max_tokens,
            pad_to_longest=pad_to_longest,
        )
        return found, tokens

    def _best_spans(
        self, logits: tf.Tensor, found: windows.Windows, tokens: Tokens, contexts: tf.Tensor
    ) -> spans.Candidates:
        return spans.best_spans(logits, found, tokens, contexts, self.max_answer_length, self.n_best_size)

    def _choose(self, candidates: spans.Candidates) -> Outputs:
        return spans.choose(candidates, self.null_threshold)

    # Feeding.

    def pick_fields(self, record: records.Record) -> Data:
        if "question" not in record or "context" not in record:
            raise InputError(f"The fields question and context are needed, but there are {', '.join(record)}.")
        return Data((record["question"], record["context"]), records.first_of(record, ("answers", "answer")))

    def text_rows(self, data: Data) -> Data:
        texts, answers = to_segments(data.x), data.y
        if len(texts) != 2:
            raise InputError("Give a tuple of two lists: (questions, contexts).")
        if isinstance(answers, Mapping):  # A column of texts and one of starts.
            columns = answers["text"], answers["answer_start"]
            answers = [{"text": text, "answer_start": start} for text, start in zip(*columns, strict=True)]
        if answers is not None:
            check_same_count(texts[0], answers)
            pairs = enumerate(zip(answers, to_python(texts[1]), strict=True))
            offsets = [_offsets(answer, context, index) for index, (answer, context) in pairs]
            answers = tf.reshape(tf.constant(offsets, tf.int32), [-1, 2])
        return windowed.encode_in_parts(self, Data(texts, answers, data.weights))

    def encode_batch(self, data: Data) -> Data:
        found, tokens = self._windows(*data.x)
        if data.y is None:
            return Data(found.inputs)
        offsets = _offsets_in_graph(data.y, data.x[1]) if isinstance(data.y, dict) else tf.cast(data.y, tf.int32)
        positions = spans.span_labels(found, tokens, offsets)
        return Data(found.inputs, positions, windowed.for_each_window(data.weights, found))


def _span_loss(positions: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return (cross_entropy(positions[:, 0], logits[..., 0]) + cross_entropy(positions[:, 1], logits[..., 1])) / 2


def _offsets(answer: Any, context: str, index: int) -> tuple[int, int]:
    """An answer in any of its forms as a start and an end. Of several alternatives, the first is taken."""
    if isinstance(answer, Mapping):
        texts, starts = np.ravel(np.asarray(answer["text"], object)), np.ravel(answer["answer_start"])
        if not len(texts):
            return 0, 0
        text, start = texts[0].decode() if isinstance(texts[0], bytes) else texts[0], int(starts[0])
    elif isinstance(answer, str):
        text, start = answer, context.find(answer)
    elif answer is None or not len(answer):
        return 0, 0
    elif isinstance(answer[0], str | Mapping):
        return _offsets(answer[0], context, index)
    else:
        start, end = np.asarray(answer).tolist()
        if not 0 <= start <= end <= len(context):
            raise InputError(f"Answer {index} spans {start} to {end}, but its context has {len(context)} characters.")
        return start, end
    if start < 0 or not context.startswith(text, start):
        raise InputError(f"Answer {index}, {text!r}, is not where it should be in its context.")
    return start, start + len(text)


def _offsets_in_graph(answers: dict[str, tf.Tensor], contexts: tf.Tensor) -> tf.Tensor:
    """[batch, 2] from `text` and `answer_start`, each with one answer or a list of them for every question."""

    def first(column: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        if column.shape.rank == 1:
            return column
        lists = column if isinstance(column, tf.RaggedTensor) else tf.RaggedTensor.from_tensor(column)
        return lists.to_tensor(shape=[None, 1])[:, 0]

    text, start = first(answers["text"]), tf.maximum(tf.cast(first(answers["answer_start"]), tf.int32), 0)
    length = tf.strings.length(text, unit="UTF8_CHAR")
    inside = tf.minimum(start, tf.strings.length(contexts, unit="UTF8_CHAR"))
    found = tf.strings.substr(contexts, inside, length, unit="UTF8_CHAR")
    placed = tf.strings.regex_replace(found, r"[\s\pZ]", " ") == tf.strings.regex_replace(text, r"[\s\pZ]", " ")
    message = "These answers are not at their answer_start, which counts characters:"
    check = tf.Assert(tf.reduce_all(placed), [message, tf.boolean_mask(text, ~placed)])
    with tf.control_dependencies([] if check is None else [check]):
        return tf.stack([start, start + length], 1)
