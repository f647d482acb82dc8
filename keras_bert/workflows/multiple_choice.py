"""Fine-tuning, scoring and predicting with a multiple-choice model."""

import numpy as np

from keras_bert.datafiles.swag import Choices
from keras_bert.datafiles.tables.table import Cell
from keras_bert.feeding.encoding import Texts
from keras_bert.feeding.in_memory import Data
from keras_bert.models.multiple_choice import BertMultipleChoice
from keras_bert.runs.output_names import PROBABILITIES
from keras_bert.scoring import metrics, reports
from keras_bert.workflows.predictions import Predicted, probability_lines
from keras_bert.workflows.routine import LogitRoutine, Results, text_columns


class Choosing(LogitRoutine[BertMultipleChoice, Choices]):
    task = BertMultipleChoice

    def require_labels(self, examples: Choices) -> None:
        examples.require_labels()

    def texts(self, model: BertMultipleChoice, examples: Choices) -> Texts:
        return text_columns(model, (examples.texts, examples.choices))

    def rows(self, model: BertMultipleChoice, examples: Choices) -> Data:
        return model.feeder().rows(Data((examples.texts, examples.choices), examples.labels))

    def score(self, model: BertMultipleChoice, examples: Choices, predictions: np.ndarray) -> Results:
        labels = np.array(examples.labels)
        scores = metrics.class_scores(labels, metrics.Verdicts.of(labels, predictions), predictions.shape[1])
        return {name: scores[name] for name in self.score_names(model)}

    def score_names(self, model: BertMultipleChoice) -> tuple[str, ...]:
        return "accuracy", "loss"

    def report(self, model: BertMultipleChoice, examples: Choices, predictions: np.ndarray) -> reports.Report:
        probabilities = model.finish(predictions)["probabilities"].numpy()
        return reports.for_choices(examples.texts, examples.choices, np.array(examples.labels), probabilities)

    def new_columns(self, model: BertMultipleChoice) -> dict[str, Cell]:
        return {"predicted_label": 0, "probability": 1.0}

    def finish(self, model: BertMultipleChoice, logits: np.ndarray) -> Predicted:
        finished = model.finish(logits)
        probabilities = finished["probabilities"].numpy()
        columns = {
            "predicted_label": finished["choice"].numpy().tolist(),
            "probability": list(map(reports.rounded, probabilities.max(1))),
        }
        return Predicted(columns, {PROBABILITIES: probability_lines(probabilities)})
