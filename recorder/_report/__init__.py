"""The report: one HTML file that shows one run or several, and needs nothing else."""
