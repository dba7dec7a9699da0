"""Outside formats, one file each: the older recorders in, offline-RL datasets out."""
