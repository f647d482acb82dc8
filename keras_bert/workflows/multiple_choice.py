"""Fine-tuning, scoring and predicting with a multiple-choice model."""

import numpy as np

from keras_bert.models.feeding.columns import Data
from keras_bert.models.multiple_choice import BertMultipleChoice
from keras_bert.runs.workspace import Workspace
from keras_bert.tasks import metrics
from keras_bert.tasks.swag import Choices
from keras_bert.workflows import fine_tuning
from keras_bert.workflows.fine_tuning import FineTuning, Results, Routine


def run_multiple_choice(
    job: FineTuning, train: Choices | None = None, dev: Choices | None = None, test: Choices | None = None
) -> Results:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""
    return job.run(Choosing(), train, dev, test)


class Choosing(Routine[BertMultipleChoice, Choices, np.ndarray]):
    """Predictions are logits."""

    task = BertMultipleChoice

    def require_labels(self, examples: Choices) -> None:
        examples.require_labels()

    def check(self, model: BertMultipleChoice, examples: Choices) -> None:
        fine_tuning.report_truncation(model, examples.name, (examples.texts, examples.choices))

    def training_data(self, model: BertMultipleChoice, examples: Choices) -> Data:
        return Data((examples.texts, examples.choices), examples.labels)

    def predict(self, model: BertMultipleChoice, examples: Choices, batch_size: int) -> np.ndarray:
        texts = fine_tuning.text_columns(model, (examples.texts, examples.choices))
        return np.asarray(model.logits_of(texts, batch_size))

    def score(self, model: BertMultipleChoice, examples: Choices, predictions: np.ndarray) -> Results:
        scores = metrics.class_scores(np.array(examples.labels), predictions)
        return {name: scores[name] for name in ("loss", "accuracy")}

    def write(
        self, model: BertMultipleChoice, examples: Choices, predictions: np.ndarray, workspace: Workspace
    ) -> None:
        fine_tuning.write_probabilities(workspace, model.finish(predictions)["probabilities"].numpy())
