"""From blocks of rows to judged episodes. Nothing here knows about HDF5."""
