"""Make an env: for the trainer, or again from the recipe that a file holds."""
