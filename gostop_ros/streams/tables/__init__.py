"""Recordings stored as columns: text, NumPy, HDF5, jAER and Prophesee files, and data sets.

Each format's `open_columns` returns `EventColumns`, which `ColumnRecording` turns into events.
Neither needs a file, so the same rules serve for arrays in memory.
"""
