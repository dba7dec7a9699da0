from dataclasses import fields, replace
from pathlib import Path

import pytest

from launch.arguments import parse_arguments, print_help
from launch.config import Config
from launch.config_file import load_config, presets, to_toml
from support import train

CLEAN = 'env = "CartPole-v1"\npolicy = "ppo"\ntotal_steps = 1000000\nclip_range = 0.1\n'
EXPECTED = Config(env="CartPole-v1", policy="ppo", total_steps=10**6, clip_range=0.1)


def load(tmp_path, text):
    path = tmp_path / "mon réglage.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    config = load_config(str(path))
    config.check()
    return config


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", "\r"),
        pytest.param(f"# {'.' * 300}\n{CLEAN}", id="a rule of dots"),
        CLEAN.replace(" = ", "\t=  ").replace("\n", "  # why\n\n"),
        CLEAN.replace("total_steps", "Total-Steps").replace('"ppo"', "' PPO '"),
        *(CLEAN.replace("1000000", n) for n in ("1e6", "1_000_000", "1000000.0", '"1E+06"')),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_config(tmp_path, text):
    assert load(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("totl_steps = 5", "'totl_steps' is no setting. Did you mean 'total_steps'"),
        ("total_steps = 1.5", "total_steps is 1.5, expected a whole number"),
        ("total_steps = 1,000,000", "line 1.*total_steps = 1,000,000"),
        ("total_steps = 0", "total_steps is 0, expected 1 to"),
        ("total_steps = true", "total_steps is True, expected a number"),
        ("clip_range = nan", "clip_range is nan, expected a finite number"),
        ('policy = "rdn"', "Did you mean 'rnd'"),
        ("policy = rnd", "line 1.*policy = rnd"),
        ("fsync = 2", "fsync is 2, expected true or false"),
        ("always_rooms = 15", "expected a list"),
        ("num_lumps = 3", "num_lumps is 3, expected a divisor.*nearest is 2"),
        ("", "has no settings"),
        ("seed = 1\nSEED = 2", "seed is set twice"),
        ("[train]\nseed = 1", r"\[train\] is a table"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param("#" * 70_000, "larger than 64 KiB", id="large"),
        pytest.param("always_rooms = " + "[" * 30_000, "nests too deeply", id="deep"),
        pytest.param("\n" + "a." * 30_000 + "a = 1", "line 2 has more than 256 dots", id="dots"),
        pytest.param("[" + '"a" . ' * 10_000 + "a]", "more than 256 dots", id="dotted table"),
        pytest.param("a" * 60_000 + " = 1", "'a{60}' is no setting", id="long key"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, text)


def test_presets_are_valid_and_survive_being_written_down(tmp_path):
    assert set(presets()) == {"cartpole", "montezuma", "montezuma-short", "multiroom"}
    assert load_config("multiroom") == Config()
    for config in [*map(load_config, presets()), replace(Config(), env='a "é" \\')]:
        assert load(tmp_path, to_toml(config)) == config


def test_flags_are_read_like_keys():
    flags = (
        "--total-steps 1e6 --policy PPO --no-record-observations --always-rooms 1 2 --num_envs=4"
    )
    assert parse_arguments(flags.split())[1] == {
        "total_steps": 10**6,
        "policy": "ppo",
        "record_observations": False,
        "always_rooms": (1, 2),
        "num_envs": 4,
    }


@pytest.mark.parametrize("key", [each.name for each in fields(Config)])
def test_a_flag_that_states_the_default_overrides_just_its_key(key):
    value = getattr(Config, key)
    for name in (key, key.replace("_", "-")):
        if isinstance(value, bool):
            words = [f"--{name}" if value else f"--no-{name}"]
        else:
            words = [f"--{name}"] if value == () else [f"--{name}", str(value)]
        assert parse_arguments(words)[1] == {key: value}


def test_a_tilde_is_the_home_and_a_value_is_no_flag():
    arguments, overrides = parse_arguments(["--out=~/x", "--env=--seed", "--resume"])
    assert (arguments.out, arguments.resume) == (Path.home() / "x", True)
    assert overrides == {"env": "--seed"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--total 5", "'--total' is no flag (did you mean --total-steps?)."),
        ("cartpole", "(did you mean --config cartpole?)."),
        ("--no-seed", "'--no-seed' is no flag"),
        ("--fsync false", "'false' is no flag."),
        ("--seed --fsync", "'--seed'"),
        ("--seed a---b", "--seed: got 'a---b', expected a number, such as 0.5, 1000000 or 1e6."),
        ("--total-steps 1.5", "expected a whole number. The nearest is 2."),
        ("--policy rdn", "Did you mean 'rnd'?"),
        ("--always-rooms 1 x", "--always-rooms"),
    ],
)
def test_a_bad_flag_is_one_plain_line_that_is_raised_not_printed(capsys, flags, message):
    one_line = r"^[ -~]+ See python -m launch\.train --help\.$"
    with pytest.raises(ValueError, match=one_line) as raised:
        parse_arguments(flags.split())
    assert message in str(raised.value)
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ("--totl-steps 5", "--total-steps"),
        ("--total-steps many", "expected a number"),
        ("--config montezum", "'montezuma'"),
        ("--env CartPol-v1", "'CartPole-v1'"),
        ("--env FrozenLake-v1", "expected Box"),
    ],
)
def test_a_mistake_gets_one_message_from_one_rank_and_writes_nothing(tmp_path, flags, hint):
    result = train(*flags.split(), ranks=2, status=2, cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert hint in line
    assert not list(tmp_path.iterdir())


def test_a_bad_value_is_named_where_tyro_draws_in_ascii():
    result = train("--seed", "x", env={"PYTHONIOENCODING": "ascii"}, status=2)
    (line,) = result.stderr.splitlines()
    assert "--seed: got 'x', expected a number" in line


def test_the_help_has_each_flag_with_its_meaning_and_default(capsys):
    print_help()
    text = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert "--num-envs INT Envs on each rank, not in the whole job. (default: 8)" in text
    assert "--policy {rnd,ppo,random} PPO with" in text
    assert "--fsync, --no-fsync Wait for" in text
    assert "--num_envs" not in text
    assert text.count("(default: ") == len(fields(Config)) + len(["config", "out", "resume"])
