"""Play stored episodes again in a new env, and compare."""
