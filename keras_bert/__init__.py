"""BERT for TensorFlow 2 and Keras 3, from raw text to a served model."""

from keras_bert.config.bert_config import BertConfig
from keras_bert.corpus.dataset import pretraining_dataset
from keras_bert.corpus.masking import MaskingRule
from keras_bert.errors import InputError
from keras_bert.layers.graph_kind import plain_ops
from keras_bert.models.classifier import BertClassifier
from keras_bert.models.embedder import BertEmbedder
from keras_bert.models.encoder import BertEncoder
from keras_bert.models.limits import RequestLimits
from keras_bert.models.multiple_choice import BertMultipleChoice
from keras_bert.models.pretrainer import BertPretrainer
from keras_bert.models.question_answerer import BertQuestionAnswerer
from keras_bert.models.signatures import ExportOptions, Signature
from keras_bert.models.tagger import BertTagger
from keras_bert.models.task import BertTask
from keras_bert.scoring.label_space import LabelSpace
from keras_bert.serving.export import export_saved_model, next_version
from keras_bert.serving.litert import export_litert
from keras_bert.text.preprocessor import BertPreprocessor
from keras_bert.text.tokenizer import BertTokenizer
from keras_bert.training.objectives import Objective
from keras_bert.training.optimizer import create_optimizer

__version__ = "0.2.0"

__all__ = [
    "BertClassifier",
    "BertConfig",
    "BertEmbedder",
    "BertEncoder",
    "BertMultipleChoice",
    "BertPreprocessor",
    "BertPretrainer",
    "BertQuestionAnswerer",
    "BertTagger",
    "BertTask",
    "BertTokenizer",
    "ExportOptions",
    "InputError",
    "LabelSpace",
    "MaskingRule",
    "Objective",
    "RequestLimits",
    "Signature",
    "create_optimizer",
    "export_litert",
    "export_saved_model",
    "next_version",
    "plain_ops",
    "pretraining_dataset",
]
