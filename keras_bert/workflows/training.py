"""The import path that earlier releases gave to what is now in `runs`."""

from keras_bert.runs.loop import TrainingData, TrainingOptions, train

__all__ = ["TrainingData", "TrainingOptions", "train"]
