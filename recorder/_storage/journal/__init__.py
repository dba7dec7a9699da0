"""Commits that happen whole or not at all, and reading through them. See docs/crash-safety.md."""
