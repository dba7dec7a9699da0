import hashlib
import json
import os

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from launch.config_file import load_config, presets
from recorder._replay.hashes import feed
from support import ROOT, Toy


class Noisy(Toy):
    def observe(self):
        return np.frombuffer(os.urandom(8), np.int64)


class Raising(Toy):
    def step(self, action):
        raise RuntimeError("it broke")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "hashes.json"


def test_the_envs_of_our_presets_have_not_drifted(cli):
    envs = {load_config(name).env for name in presets()}
    out = cli("hashes", ROOT / "tests" / "golden" / "hashes.json", "--check", "--env", *envs).out
    assert out.count("unchanged") == 3


def test_new_envs_are_added_and_changed_ones_wait_for_overwrite(file, cli):
    cli("hashes", file, "--env", "CartPole-v1")
    true = json.loads(file.read_text())
    inode = file.stat().st_ino
    cli("hashes", file, "--overwrite")
    assert file.stat().st_ino == inode

    changed = {"CartPole-v1": {**true["CartPole-v1"], "rewards": "0"}}
    file.write_text(json.dumps(changed))
    assert "rewards changed" in cli("hashes", file, "--check", status=1).err
    assert "rewards changed" in cli("hashes", file, "--env", "CartPole-v1", "Acrobot-v1").err
    assert json.loads(file.read_text()).items() > changed.items()
    cli("hashes", file, "--overwrite")
    assert json.loads(file.read_text()).items() > true.items()
    cli("hashes", file, "--check")


@pytest.mark.parametrize(("cls", "why"), [(Noisy, "nondeterministic"), (Raising, "it broke")])
def test_an_env_that_cannot_be_hashed_is_skipped_and_reported(file, cli, monkeypatch, cls, why):
    monkeypatch.setitem(gymnasium.registry, "Bad-v0", EnvSpec("Bad-v0", cls))
    assert why in cli("hashes", file, "--env", "Bad-v0", "--env", "CartPole-v1").err
    assert list(json.loads(file.read_text())) == ["CartPole-v1"]


def test_an_unknown_id_or_a_foreign_file_is_refused(file, cli):
    assert "'CartPole-v1'" in cli("hashes", file, "--env", "CartPol-v1", status=2).err
    assert not file.exists()
    file.write_text("[1]")
    assert "no hash file" in cli("hashes", file, "--env", "CartPole-v1", status=2).err
    assert file.read_text() == "[1]"


def test_a_hash_covers_dtype_shape_and_every_byte():
    zeros = np.zeros(4000, np.int32)
    middle = zeros.copy()
    middle[2000] = 1
    digests = [hashlib.sha256() for _ in range(4)]
    for digest, array in zip(digests, [zeros, middle, zeros.view("f4"), zeros[None]], strict=True):
        feed(digest, array)
    assert len({digest.hexdigest() for digest in digests}) == 4
