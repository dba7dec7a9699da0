"""Import an optional dependency, or say which extra brings it."""

import importlib
from typing import Any

from recorder._base.errors import MissingExtra


def require(module: str, extra: str) -> Any:
    """The module, or a MissingExtra with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs {error.name}, which is not installed. "
            f'In the recorder checkout, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
