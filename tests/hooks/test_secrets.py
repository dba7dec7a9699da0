"""No file gets a secret."""

import gymnasium
import h5py
import pytest
from gymnasium.vector import SyncVectorEnv

from recorder import EpisodeEnd, Recorder, open_run, wrap
from support import Toy

SECRET = "made-up-1234"


def all_bytes(folder):
    """Those of all files, and of their datasets once unpacked."""
    found = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]

    def add(name, item):
        found.append(repr((name, dict(item.attrs))).encode())
        if isinstance(item, h5py.Dataset):
            found.append(bytes(memoryview(item[...].ravel().view("u1"))).replace(b"\0", b""))

    for path in folder.rglob("*.hdf5"):
        with h5py.File(path) as file:
            file.visititems(add)
    return b"\n".join(found)


@pytest.mark.parametrize("is_vector", [False, True])
def test_wrap_stores_none_of_metadata_options_or_infos(tmp_path, is_vector):
    server = {"token": SECRET, "url": f"ws://me:{SECRET}@host", "region": "north"}
    toy = Toy(1, info=lambda t: {"server": server})
    metadata = {"lr": 0.1, "WANDB_API_KEY": SECRET, "argv": ["train.py", "--token", SECRET]}
    inner = SyncVectorEnv([lambda: toy]) if is_vector else toy
    env = wrap(inner, tmp_path, info_keys=["server"], metadata=metadata, on_error="raise")
    env.reset(options={"password": SECRET})
    assert env.step([0] if is_vector else 0)[4]["server"]["token"] == SECRET
    env.close()
    stored, run = all_bytes(tmp_path), open_run(tmp_path)
    assert (b"north" in stored, SECRET.encode() in stored) == (True, False)
    assert (run.metadata["lr"], run.metadata["WANDB_API_KEY"]) == (0.1, "<secret>")
    assert run[0]["infos/server/url"].tolist() == ["ws://<secret>@host"]
    assert metadata["WANDB_API_KEY"] == SECRET


def test_a_recorder_stores_none_and_resumes_with_the_same_metadata(tmp_path, caplog):
    for _ in range(2):
        with Recorder(tmp_path, 1, metadata={"hf_token": SECRET}, resume=True) as recorder:
            end = EpisodeEnd(env=0, info={"db": {"password": SECRET}, "max_tokens": 5})
            recorder.record_step({"rewards": [1.0]}, ends=[end])
    assert SECRET.encode() not in all_bytes(tmp_path)
    assert open_run(tmp_path)[1].info == {"db": {"password": "<secret>"}, "max_tokens": 5}
    assert "hf_token" not in caplog.text


class Remote(Toy):
    def __init__(self, needs, password=None):
        if needs and password != SECRET:
            raise PermissionError("wrong password")
        super().__init__()


def remote_run(folder, monkeypatch, needs):
    spec = gymnasium.envs.registration.EnvSpec("Remote-v0", Remote)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with wrap(gymnasium.make(spec.id, needs=needs, password=SECRET), folder) as env:
        env.reset(seed=0)
        while not env.step(0)[2]:
            pass
    assert SECRET.encode() not in all_bytes(folder)


def test_an_env_replays_without_a_secret_that_it_does_not_need(tmp_path, monkeypatch):
    remote_run(tmp_path, monkeypatch, needs=False)
    open_run(tmp_path)[0].restore(3)


def test_an_env_that_needs_its_secret_says_so_and_replays_when_given_it(tmp_path, monkeypatch):
    remote_run(tmp_path, monkeypatch, needs=True)
    with pytest.raises(ValueError, match=r"argument password has a secret.*make_env"):
        open_run(tmp_path)[0].restore(3)
    open_run(tmp_path, make_env=lambda: Remote(True, SECRET))[0].restore(3)
