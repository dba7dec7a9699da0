"""Helpers that every other package may use. They know nothing about episodes."""
