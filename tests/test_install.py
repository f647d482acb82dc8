"""What a user gets from a plain `pip install`, which follows the ranges in setup.cfg and not our pins."""

import configparser
import json
import os
import shlex
import subprocess
import sys
import urllib.request

import pytest
from packaging.requirements import Requirement

from tests import support
from tests.test_docs import BLOCK

LAST_COMMIT = f"git+{support.ROOT.as_uri()}"


def test_every_range_has_an_upper_bound_and_holds_the_pinned_version():
    setup = configparser.ConfigParser()
    setup.read(support.ROOT / "setup.cfg")
    lines = (support.ROOT / "requirements.txt").read_text().splitlines()[1:]
    pinned = dict(line.lower().split("==") for line in lines)
    extras = [text for name, text in setup["options.extras_require"].items() if name != "tpu"]
    for line in "\n".join([setup["options"]["install_requires"], *extras]).split():
        wanted = Requirement(line)
        assert "<" in {each.operator for each in wanted.specifier}, line
        assert pinned[wanted.name.lower()] in wanted.specifier, line


def install(folder, source):
    """The environment variables for a new virtual environment that has `source`."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", source], check=True)
    return os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install(tmp_path_factory.mktemp("venv"), LAST_COMMIT)


def check_the_quickstart(environment, folder):
    assert "-> raised" in subprocess.check_output(["keras-bert", "quickstart"], cwd=folder, env=environment, text=True)


@pytest.mark.slow
def test_the_quickstart_learns_from_a_git_url(installed, tmp_path):
    check_the_quickstart(installed, tmp_path)


@pytest.mark.slow
def test_the_quickstart_learns_from_a_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, LAST_COMMIT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    check_the_quickstart(install(tmp_path / "venv", wheel), tmp_path)


@pytest.mark.slow
def test_the_readmes_three_commands_serve_a_model(installed, tmp_path):
    support.hub("sentence-transformers/all-MiniLM-L6-v2")
    rows = [f"{text},{label}\n" for text, label in zip(*support.reviews(32), strict=True)]
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(rows))
    _, commands = BLOCK.search((support.ROOT / "README.md").read_text()).groups()
    *preparing, serving = map(shlex.split, commands.replace("\\\n", " ").splitlines())
    for words in preparing:
        subprocess.run(words, cwd=tmp_path, env=installed, check=True)
    with subprocess.Popen(serving, cwd=tmp_path, env=installed, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            request = json.dumps({"instances": ["a good film", "a bad film"]}).encode()
            with urllib.request.urlopen(address, request) as reply:
                assert [each["label"] for each in json.load(reply)["predictions"]] == ["good", "bad"]
        finally:
            server.terminate()
