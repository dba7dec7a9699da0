"""The facts about runs that the commands and the viewer share, and their plots."""
