"""The summaries of a file: their datasets, and the table in which they are searched."""
