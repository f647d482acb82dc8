"""Fetching the files of one commit of a model on the Hugging Face Hub."""

import contextlib
import logging
import pathlib

import huggingface_hub
from huggingface_hub import errors

from keras_bert.errors import InputError

logger = logging.getLogger(__name__)


class UnreachableHubError(InputError):
    """The Hub did not hand over a model, and no copy of it is cached."""


class Repository:
    """Takes files from the Hub's cache, or else from the Hub. A cached model needs no network.

    `first_file`, which every model has, settles the commit. All the others come from that same commit.
    """

    def __init__(self, name: str, revision: str | None, first_file: str) -> None:
        self._name, self._revision, self._answers = name, revision, True
        try:
            path = huggingface_hub.try_to_load_from_cache(name, first_file, revision=revision)
            if not isinstance(path, str):
                path = huggingface_hub.hf_hub_download(name, first_file, revision=revision)
        except (OSError, errors.HFValidationError) as error:
            raise self._failure(first_file, error) from None
        self._snapshot = pathlib.Path(path).parent
        self.commit = self._snapshot.name

    def is_cached(self, file: str) -> bool:
        return (self._snapshot / file).exists()

    def find(self, file: str, needed: bool = True) -> str | None:
        """The file's path, or None if the model has no such file.

        When the Hub cannot say which, that is an error. Only a file that is not `needed` may be done without.
        """
        if self.is_cached(file):
            return str(self._snapshot / file)
        absent = self._snapshot.parents[1] / ".no_exist" / self.commit / file  # Where the Hub's client notes that.
        if absent.exists() or huggingface_hub.is_offline_mode() or not (needed or self._answers):
            return None
        try:
            return str(huggingface_hub.hf_hub_download(self._name, file, revision=self.commit))
        except errors.RemoteEntryNotFoundError:
            return None
        except OSError as error:
            status = _status(error) or _status(error.__cause__)
            if status == 404:  # A mirror's bare answer, which the client does not note.
                with contextlib.suppress(OSError):
                    absent.parent.mkdir(parents=True, exist_ok=True)
                    absent.touch()
            elif status or needed:
                raise self._failure(file, error) from None
            else:
                self._answers = False
                logger.warning("The Hub does not answer. Using the cached files of %s, without %s.", self._name, file)
            return None

    def _failure(self, file: str, error: Exception) -> UnreachableHubError:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        revision = f" at revision {self._revision}" if self._revision else ""
        return UnreachableHubError(
            f"{self._name} is not a local path, and the Hugging Face Hub did not give its {file}{revision}: {reason}"
        )


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
