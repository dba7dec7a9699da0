"""Measurements behind the figures in docs/. None of them is a test."""
