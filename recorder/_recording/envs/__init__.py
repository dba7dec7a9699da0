"""Turn the steps and resets of single and vector envs into rows."""
