"""Which keys name a secret, and what is left of texts that are stored or shared."""

from pathlib import Path

import pytest

from recorder._base.secrets import names_secret, without_paths, without_secrets

SECRETS = (
    "password PGPASSWORD db_passwd token HF_TOKEN api_key apiKey apikey WANDB_API_KEY wandb_key "
    "--api-key client_secret AWS_SECRET_ACCESS_KEY Authorization logger.credentials"
)
OTHERS = (
    "max_tokens tokenizer key_reward has_key key obs_key eos_token secret_room found_secret "
    "tokens author passes password_length info_keys"
)


def test_the_last_words_of_a_key_say_whether_it_names_a_secret():
    assert [key for key in SECRETS.split() if not names_secret(key)] == []
    assert [key for key in OTHERS.split() if names_secret(key)] == []


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ({"password": 1234, "token": 3}, {"password": "<secret>", "token": 3}),
        ({"a": [({"auth": ("me", "pw")},)]}, {"a": [({"auth": "<secret>"},)]}),
        ("https://host/x?a=1&token=abc&b=2", "https://host/x?a=1&token=<secret>&b=2"),
        ("postgres://me:p@ss@host:5432/db", "postgres://<secret>@host:5432/db"),
        ("Namespace(lr=1, api_key='a b')", "Namespace(lr=1, api_key='<secret>')"),
        ("kwargs ({'password': 'abc', 'n': 1})", "kwargs ({'password': '<secret>', 'n': 1})"),
        ("run --token abc --max-tokens 5", "run --token <secret> --max-tokens 5"),
    ],
)
def test_secrets_are_hidden(given, left):
    assert without_secrets(given) == left
    assert without_secrets(left) == left


def test_data_without_secrets_is_returned_itself():
    data = {"token": None, "api_key": "", "urls": ["http://host:80/a@b"], 3: Path("a")}
    assert without_secrets(data) is data


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ({"out": [Path("/scratch/alice/run")]}, {"out": [".../run"]}),
        ("cannot open '/data/alice/a.xml': gone", "cannot open '.../a.xml': gone"),
        ("--out=/home/alice/ x", "--out=... x"),
        ("/opt/a/bin:/home/alice/bin", ".../bin:.../bin"),
        ("file:///home/alice/mlruns", "file://.../mlruns"),
        (r"C:\Users\alice\runs", ".../runs"),
        ("https://host/a/b ALE/Pong-v5 runs/a/b 1 / 2 m/s/s", None),
    ],
)
def test_only_the_last_name_of_an_absolute_path_is_left(given, left):
    assert without_paths(given) == (left or given)
