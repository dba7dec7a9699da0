"""What writing and reading share: summaries, column names and types, and compressed chunks."""
