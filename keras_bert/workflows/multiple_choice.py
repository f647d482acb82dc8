"""Fine-tuning, scoring and predicting with a multiple-choice model."""

import numpy as np

from keras_bert.datafiles.swag import Choices, Questions
from keras_bert.datafiles.unlabelled import Unlabelled
from keras_bert.models.multiple_choice import BertMultipleChoice
from keras_bert.runs.output_names import PROBABILITIES
from keras_bert.scoring import reports
from keras_bert.scoring.metrics import Scores
from keras_bert.training import truncation
from keras_bert.workflows.fine_tuning import FineTuning
from keras_bert.workflows.predictions import Predicted, probability_lines, write_from_logits


def run_multiple_choice(
    job: FineTuning, train: Choices | None, dev: Choices | None, test: Unlabelled[Questions] | None
) -> Scores:
    """Trains on `train`, scores `dev` and predicts `test`, each if given, and returns the scores."""

    def finish(logits: np.ndarray) -> Predicted:
        probabilities = model.finish(logits)["probabilities"].numpy()
        best = list(map(reports.rounded, probabilities.max(1)))
        columns = {"predicted_label": logits.argmax(1).tolist(), "probability": best}
        return Predicted(columns, {PROBABILITIES: probability_lines(probabilities)})

    for examples in filter(None, (train, dev)):
        examples.require_labels()
    with job.opened(train, dev, test):
        model = job.load(BertMultipleChoice, bool(train))
        for examples in filter(None, (train, dev)):
            truncation.report_file(model, (examples.texts, examples.choices), examples.name)
        if train:
            job.fit(model, (train.texts, train.choices), train.labels, dev)
        results = job.write_report(model, model.score(dev, job.eval_batch_size), dev.name) if dev else {}
        if test:
            write_from_logits(job, model, test, finish, {"predicted_label": 0, "probability": 1.0})
        return results
