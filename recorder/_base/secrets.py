"""What must not get out: secrets are never stored, and this machine's paths are never shared."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

HIDDEN = "<secret>"
"""Stands where a secret was."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r"pass(word|wd|phrase)s?$")
_SECRET = re.compile(
    r"(^|_)(secret|token|credentials?|auth|authorization|bearer|cookie|dsn|webhook(_url)?"
    r"|(api|access|account|app|auth|client|encryption|licen[cs]e|master|private|secret|signing|ssh"
    r"|subscription|anthropic|aws|comet|hf|neptune|openai|wandb)_?(keys?(_id)?|tokens?|secrets?))$"
)
_HARMLESS = re.compile(
    r"^(has|is|use|found|num|max|min)_"
    r"|(^|_)(action|bos|cls|end|eos|first|last|mask|next|pad|per|sep|special|start|stop|unk)_token$"
)
_URL_LOGIN = re.compile(r"(?<=://)[^\s/:@]*:[^\s/]+(?=@)|(?<=://)[\w-]{20,}(?=@)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?:(--[\w.-]{1,64})[ =]|([\w.-]{1,64})=|["']([\w.-]{1,64})["']: ?)"""
)
_ASSIGNED = re.compile(r"""'[^']+'|"[^"]+"|(?!-|None\b|null\b|\d+\b)[^\s&;,)}'"]+""")
_PATH = re.compile(
    r"""(?:(?<![\w./:~<*-])|(?<=file://)|(?<=sqlite:///)|(?<=:)(?!//))(?:/[^\s/:,;'"<>()\[\]]+){2,}/?"""
    r"""|\b[A-Za-z]:(?:\\+[^\s\\:,;'"<>()\[\]]+)+"""
)
_HOMES = ("home", "Users")
_MAX_DEPTH = 64


@functools.lru_cache(maxsize=4096)
def names_secret(key: object) -> bool:
    """Whether a key is that of a password, a token or the like. Its last words decide.

    >>> [names_secret(key) for key in ("password", "WANDB_API_KEY", "hfToken", "db.secret")]
    [True, True, True, True]
    >>> any(map(names_secret, ("max_tokens", "tokenizer", "eos_token", "key_reward", "has_key")))
    False
    """
    words = _words(key)
    return bool(_PASSWORD.search(words) or _SECRET.search(words)) and not _HARMLESS.search(words)


def without_secrets(data: Any) -> Any:
    """Nested data or a text, with `HIDDEN` for each secret. Data without any is returned itself.

    A number is a secret only as a password: `{"token": 3}` is a piece in a game.

    >>> without_secrets({"lr": 0.1, "log": {"api_key": "abc"}, "db": "redis://me:abc@host/0"})
    {'lr': 0.1, 'log': {'api_key': '<secret>'}, 'db': 'redis://<secret>@host/0'}
    >>> without_secrets(["train.py --hf-token=abc --seed 1", "--password", "abc"])
    ['train.py --hf-token=<secret> --seed 1', '--password', '<secret>']
    """
    return _changed(data, _text_without_secrets, is_secret, 0)


def lacks_secrets(data: Any) -> bool:
    """Whether `without_secrets` has hidden anything in this data."""
    changed = _changed(data, lambda text: text.replace(HIDDEN, ""), lambda _key, _value: False, 0)
    return changed is not data


def without_paths(data: Any) -> Any:
    """Nested data or a text, with only the last name of each absolute path.

    >>> without_paths({"log_dir": "/home/alice/logs", "note": "ALE/Pong-v5 in /home/alice"})
    {'log_dir': '.../logs', 'note': 'ALE/Pong-v5 in ...'}
    """
    return _changed(data, _text_without_paths, lambda _key, _value: False, 0)


def is_secret(key: object, value: object) -> bool:
    """Whether this value under this key is a secret as a whole."""
    if not (isinstance(key, str) and names_secret(key)):
        return False
    if isinstance(value, str | bytes):
        return len(value) > 0
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return any(isinstance(item, str | bytes | Mapping) for item in items)
    return type(value) is int and bool(_PASSWORD.search(_words(key)))


def _words(key: object) -> str:
    return "_".join(_WORD.findall(key)).lower() if isinstance(key, str) else ""


def _changed(
    data: Any, change: Callable[[str], str], hides: Callable[[Any, Any], bool], depth: int
) -> Any:
    """`data` with each text changed, and the values hidden that `hides` picks by their key."""
    if isinstance(data, str | os.PathLike):
        text = data if isinstance(data, str) else os.fsdecode(data)
        return data if (new := change(text)) == text else new
    if depth > _MAX_DEPTH or not isinstance(data, Mapping | list | tuple):
        return data
    if isinstance(data, Mapping):
        keys, values = list(data), list(data.values())
    else:  # as in a command line, where an option names the next word
        values = list(data)
        keys = [each if isinstance(each, str) and each[:2] == "--" else None for each in values]
        keys = [None, *(None if key and "=" in key else key for key in keys)]
    items = [
        HIDDEN if hides(key, value) else _changed(value, change, hides, depth + 1)
        for key, value in zip(keys, values, strict=False)
    ]
    if all(item is value for item, value in zip(items, values, strict=True)):
        return data
    if isinstance(data, Mapping):
        return dict(zip(keys, items, strict=True))
    return items if isinstance(data, list) else tuple(items)


def _text_without_secrets(text: str) -> str:
    if not ("=" in text or ":" in text or "--" in text):
        return text
    text = _URL_LOGIN.sub(HIDDEN, text)
    for name in reversed(list(_ASSIGNMENT.finditer(text))):
        if names_secret(name[name.lastindex or 0]) and (value := _ASSIGNED.match(text, name.end())):
            quote = value[0][0] if value[0][0] in "'\"" else ""
            text = f"{text[: value.start()]}{quote}{HIDDEN}{quote}{text[value.end() :]}"
    return text


def _text_without_paths(text: str) -> str:
    if text.startswith("/") and "\n" not in text and os.path.lexists(text) and text.count("/") > 1:
        return _last_name(text)  # it may have spaces
    return _PATH.sub(lambda path: _last_name(path[0]), text)


def _last_name(path: str) -> str:
    *above, name = re.split(r"[/\\]+", path.rstrip("/\\"))
    is_home = (above and above[-1] in _HOMES) or path.rstrip("/") == os.path.expanduser("~")
    return "..." if is_home else f".../{name}"
