"""`Run` and `Episode`: the public faces of what `_storage` reads."""
