"""Hold the running episodes, and return each when it ends. Nothing here knows of a file."""
