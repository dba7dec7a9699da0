"""The presets of `launch.train`, installed as `recorder.configs`."""
