"""Recordings stored as columns: text, NumPy and HDF5 files, and data set folders.

Each format's `open_columns` returns `EventColumns`, which `ColumnRecording` turns into events.
"""
