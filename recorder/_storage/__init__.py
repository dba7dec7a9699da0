"""The HDF5 file of one rank: its format, its journal, its writer and its readers."""
