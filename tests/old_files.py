"""Small files in each older recorder's format, written from the formats' descriptions."""

import json
import pickle

import h5py
import numpy as np

from recorder.compat import Rollout

ACTIONS = np.array([3, 1, 2])


def rnd(folder, protocol=4):
    info = {"r": 7.0, "places": {1, 4}, "env_id": 2, "rng": np.random.RandomState(5)}
    record = {"acs": ACTIONS, "obs": np.ones((3, 4, 4), np.uint8), "info": info}
    (folder / "videos_3.pk").write_bytes(pickle.dumps(record, protocol) * 2)


def curiosity(folder):
    record = {"acs": list(ACTIONS), "int_rew": [np.float32(1)] * 3, "info": {"ret": 7.0, "len": 3}}
    (folder / "env3_2.pk").write_bytes(pickle.dumps(record) * 2)


def rnd_hdf5(folder):
    with h5py.File(folder / "videos_3.hdf5", "w") as file:
        for number in range(3):
            file.create_dataset(f"episode{number}/acs", data=ACTIONS, maxshape=(None,))
        for number in range(2):
            file[f"episode{number}"].attrs.update(r=7.0, l=3, places=[1, 4], env_id=2)


def gym_recording(folder, **changes):
    (folder / "batch.bin").write_bytes(np.arange(4.0).tobytes() + ACTIONS.tobytes())
    array = {"__type": "ndarray", "order": "C", "npyfile": "batch.bin"}
    episode = {
        "observations": {**array, "dtype": "float64", "shape": [4], "npyoff": 0},
        "actions": {**array, "dtype": "int64", "shape": [3], "npyoff": 32, **changes},
        "rewards": [0.0, 0.0, 7.0],
    }
    (folder / "batch.json").write_text(json.dumps({"episodes": [episode] * 2}))
    manifest = {"batches": [{"first": 0, "len": 2, "fn": "batch.json"}]}
    (folder / "openaigym.trace.0.1.manifest.json").write_text(json.dumps(manifest))


def rollout(folder):
    for name in ("a.v1", "a.v2"):
        pair = Rollout(name, "me", folder)
        for action in ACTIONS:
            pair.add_state_action_pair(np.full((5, 7, 3), action, np.uint8), action)
        pair.add_reward(np.float32(7))
        pair.save_to_file()


def monitor(folder, number=0, **changes):
    stats = {
        "initial_reset_timestamp": 1 + number,
        "timestamps": [10 + number, 20 + number],
        "episode_lengths": [3, 3],
        "episode_rewards": [7.0, 7.0],
        "episode_types": ["t", "e", "t"],
    }
    (folder / f"stats{number}.json").write_text(json.dumps(stats))
    env_info = {"env_id": "Old-v0", "gym_version": "0.9.0"}
    manifest = {"stats": f"stats{number}.json", "videos": [], "env_info": env_info, **changes}
    (folder / f"openaigym.manifest.{number}.1.manifest.json").write_text(json.dumps(manifest))


WRITERS = [rnd, curiosity, rnd_hdf5, gym_recording, rollout, monitor]
