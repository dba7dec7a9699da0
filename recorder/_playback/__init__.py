"""Look at episodes again: replay, rollout hashes, frames, video and plots."""
