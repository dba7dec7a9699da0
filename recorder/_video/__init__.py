"""Turn episodes into frames, and frames into videos."""
