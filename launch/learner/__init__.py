"""PPO and RND: the networks, their optimizer and their statistics."""
