"""The running totals from which summaries are made: scores, rooms, stats and tracked values."""
