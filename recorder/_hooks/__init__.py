"""The ways in: `Recorder`, and the wrapper that feeds it from a vector env."""
