"""Revisions and failures, through the Hub's own client and cache. Only its transport is a stand-in."""

import hashlib
import json
import re
from unittest import mock

import httpx2
import huggingface_hub
import pytest
from huggingface_hub import constants, errors
from huggingface_hub.utils import _http

import keras_bert as kb
from keras_bert.sources.source import resolve
from tests import support

OLD, NEW = "1" * 40, "2" * 40


class FakeHub:
    """Answers as a mirror does, with a bare 404. `failures` holds a reply for a file, "list" or "*"."""

    def __init__(self):
        self.failures, self.asked = {}, []
        config = json.dumps(support.config().to_hub_dict()).encode()
        self.commits = {
            commit: {"config.json": config, "vocab.txt": "\n".join([*support.VOCAB[:-1], last]).encode()}
            for commit, last in ((OLD, "old"), (NEW, "new"))
        }

    def answer(self, request):
        if not (parts := re.search(r"some/model/(?:resolve|tree)/(\w+)/?(.*)", request.url.path)):
            return httpx2.Response(404)
        commit, file = {"main": NEW, "v1": OLD}.get(parts[1], parts[1]), parts[2] or "list"
        self.asked.append(file)
        if failure := self.failures.get(file, self.failures.get("*")):
            return httpx2.Response(failure[0], headers={"X-Error-Code": failure[1]})
        stored = self.commits.get(commit, {})
        if file == "list":
            listed = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in stored.items()]
            return httpx2.Response(200, json=listed)
        if file not in stored:
            return httpx2.Response(404)
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(stored[file]).hexdigest()}
        return httpx2.Response(200, headers=headers, content=stored[file])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    fake = FakeHub()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http, "time", mock.Mock())  # It sleeps between tries.
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(fake.answer)))
    yield fake
    huggingface_hub.set_client_factory(_http.default_client_factory)


@pytest.mark.parametrize(("revision", "commit", "last"), [(None, NEW, "new"), ("v1", OLD, "old"), (OLD, OLD, "old")])
def test_a_revision_pins_every_file(hub, revision, commit, last):
    assert resolve("some/model", revision).commit == commit
    assert kb.BertTokenizer.from_pretrained("some/model", revision=revision).vocabulary.tokens[-1] == last


def test_a_revision_that_cannot_be_had_is_refused(hub, tmp_path):
    with pytest.raises(kb.InputError, match="at revision v9"):
        resolve("some/model", "v9")
    with pytest.raises(kb.InputError, match="Only Hub models"):
        resolve(tmp_path, "v1")


@pytest.mark.parametrize("status", [503, 404])
@pytest.mark.parametrize("file", ["tokenizer_config.json", "tokenizer.json", "added_tokens.json", "vocab.txt"])
def test_a_failure_is_not_taken_for_a_missing_file(hub, file, status):
    hub.commits[NEW].setdefault(file, b"{}")
    hub.failures[file] = status, ""
    with pytest.raises(kb.InputError, match=f"did not give its {file}"):
        kb.BertTokenizer.from_pretrained("some/model")


@pytest.mark.parametrize("code", ["RepoNotFound", "RevisionNotFound", ""])
def test_a_model_that_has_gone_does_not_lose_its_pooling(hub, code, tmp_path):
    def cached():
        return {path for path in tmp_path.rglob("*") if path.is_file()}

    hub.commits[NEW]["modules.json"] = b"[]"
    resolve("some/model")
    before, hub.failures["*"] = cached(), (404, code)
    with pytest.raises(kb.InputError, match=r"did not give its modules\.json"):
        resolve("some/model").find("modules.json")
    assert cached() == before
    hub.failures.clear()
    assert resolve("some/model").find("modules.json")


def test_with_no_list_of_files_only_the_entrys_own_404_means_absent(hub):
    hub.failures = {"list": (404, ""), "modules.json": (404, "EntryNotFound")}
    assert resolve("some/model").find("modules.json") is None
    with pytest.raises(kb.InputError, match=r"did not give its tokenizer\.json"):
        resolve("some/model").find("tokenizer.json")


def test_the_list_of_files_prevails_over_a_wrong_mark_in_the_cache(hub, tmp_path):
    source = resolve("some/model")
    mark = tmp_path / "models--some--model/.no_exist" / NEW / "vocab.txt"
    mark.parent.mkdir(parents=True)
    mark.touch()
    assert source.find("absent.json") is None and source.find("vocab.txt")


@pytest.mark.parametrize("error", [RuntimeError("CAS service error"), errors.XetDownloadError("cut")])
def test_a_download_that_fails_is_not_called_damage(hub, error, monkeypatch):
    hub.commits[NEW]["model.safetensors"] = b"weights"
    resolve("some/model")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=error))
    with pytest.raises(kb.InputError, match=r"(?s)^some/model .* its model\.safetensors.*The download failed"):
        kb.BertEncoder.from_pretrained("some/model")


def test_a_cached_model_needs_no_network(hub):
    first = kb.BertTokenizer.from_pretrained("some/model")
    hub.asked.clear()
    assert kb.BertTokenizer.from_pretrained("some/model").vocabulary == first.vocabulary
    assert hub.asked == []


def test_offline_a_file_that_is_not_cached_is_not_absent(hub, monkeypatch):
    source = resolve("some/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(kb.InputError, match=r"does not say whether some/model has modules\.json"):
        source.find("modules.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert source.find("absent.json") is None
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert source.find("modules.json") is None
    with pytest.raises(kb.InputError, match=r"vocab\.txt"):
        source.find("vocab.txt")


def test_a_failure_gives_its_remedy(hub, monkeypatch):
    with pytest.raises(kb.InputError, match=r"(?s)tf_model\.h5.*revision="):
        kb.BertEncoder.from_pretrained("some/model")
    hub.failures["config.json"] = 401, ""
    with pytest.raises(kb.InputError, match="hf auth login"):
        resolve("some/model", "v1")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=httpx2.RemoteProtocolError("cut")))
    with pytest.raises(kb.InputError, match="Try again"):
        resolve("some/model").find("vocab.txt")
