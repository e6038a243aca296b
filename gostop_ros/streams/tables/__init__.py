"""Recordings held as columns: text, NumPy and HDF5 files, and data set folders."""
