"""Check `[steps, envs, ...]` blocks, hold their rows, and cut them into episodes."""
