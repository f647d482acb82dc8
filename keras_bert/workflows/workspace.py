"""The import path that earlier releases gave to what is now in `runs`."""

from keras_bert.runs.model_spec import ModelSpec
from keras_bert.runs.workspace import Workspace

__all__ = ["ModelSpec", "Workspace"]
