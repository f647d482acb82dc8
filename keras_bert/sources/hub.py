"""Fetching the files of one commit of a model on the Hugging Face Hub."""

import functools
import pathlib

import httpx2
import huggingface_hub
import tqdm
from huggingface_hub import errors

from keras_bert.errors import InputError

# Xet, which fetches the large files, raises the last two.
_FAILURES = OSError, httpx2.HTTPError, errors.HFValidationError, errors.XetDownloadError, RuntimeError


class UnreachableHubError(InputError):
    """The Hub did not hand over a model, and no copy of it is cached."""


class Repository:
    """Takes files from the Hub's cache, or else from the Hub. A cached model needs no network.

    `first_file`, which every model has, settles the commit. All the others come from that same commit.
    """

    def __init__(self, name: str, revision: str | None, first_file: str) -> None:
        self._name, self._revision, self._first_file = name, revision, first_file
        try:
            path = huggingface_hub.try_to_load_from_cache(name, first_file, revision=revision)
            if not isinstance(path, str):
                path = huggingface_hub.hf_hub_download(name, first_file, revision=revision)
        except _FAILURES as error:
            raise self._failure(first_file, error) from None
        self.commit = pathlib.Path(path).parent.name

    def find(self, file: str) -> str | None:
        """The file's path, or None if the model has no such file. When the Hub cannot say which, that is an error."""
        cached = huggingface_hub.try_to_load_from_cache(self._name, file, revision=self.commit)
        if isinstance(cached, str):
            return cached
        listed = self._cached_list()
        is_absent = cached is not None if listed is None else file not in listed
        if is_absent:
            return None
        if huggingface_hub.is_offline_mode():
            raise UnreachableHubError(
                f"The cache does not say whether {self._name} has {file}, and HF_HUB_OFFLINE is set. "
                f"Load it once in this way while online, or fetch all of it with `hf download {self._name}`."
            )
        try:
            if listed is None and (listed := self._fetched_list()) and file not in listed:
                return None
            return str(huggingface_hub.hf_hub_download(self._name, file, revision=self.commit))
        except errors.RemoteEntryNotFoundError:
            return None
        except _FAILURES as error:
            raise self._failure(file, error) from None

    def _cached_list(self) -> list[str] | None:
        try:
            return [each.path for each in huggingface_hub.get_cached_repo_tree(self._name, revision=self.commit)]
        except errors.CachedRepoTreeNotFoundError:
            return None

    def _fetched_list(self) -> list[str] | None:
        """The commit's files. A mirror's 404 does not say whether it is the file or the whole model that is missing."""
        no_bar = functools.partial(tqdm.tqdm, disable=True)
        huggingface_hub.snapshot_download(
            self._name, revision=self.commit, allow_patterns=[self._first_file], tqdm_class=no_bar
        )
        return self._cached_list()

    def _failure(self, file: str, error: Exception) -> UnreachableHubError:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        if {_status(error), _status(error.__cause__)} & {401, 403}:
            reason += (
                "\nCheck the name. If the model is gated or private, get access on its page and run `hf auth login`."
            )
        elif isinstance(error, httpx2.TransportError | errors.XetDownloadError | RuntimeError):
            reason += "\nThe download failed. Try again."
        revision = f" at revision {self._revision}" if self._revision else ""
        return UnreachableHubError(
            f"{self._name} is not a local path, and the Hugging Face Hub did not give its {file}{revision}: {reason}"
        )


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
