"""The same events, saved as text, NumPy and HDF5 files in the layouts that people use."""

import gzip
import zipfile

import h5py
import hdf5plugin
import numpy as np

from support import wire

EVENTS = wire.random_events(100_000, 200_000, start_us=3_000_000)
T, X, Y, P = (EVENTS[name] for name in EVENTS.dtype.names)
COLUMNS = {"t": T, "x": X, "y": Y, "p": P}
TABLE = np.column_stack([T, X, Y, P])
TEXT = b"%d %d %d %d\n" * len(TABLE) % tuple(TABLE.ravel().tolist())


def save_hdf5(path, arrays, attributes=(), **options):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(options if np.ndim(values) else {}))


def save_npy(path, values):
    with path.open("wb") as file:
        np.save(file, values)


def save_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def save_zip(path, name, data):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(name, data)


WRITERS = {
    "HDF5": lambda path: save_hdf5(path, COLUMNS),
    "HDF5 in a group, with an offset": lambda path: save_hdf5(
        path,
        {f"events/{k}": v for k, v in (COLUMNS | {"t": (T - 77).astype("u4")}).items()}
        | {"t_offset": 77, "ms_to_idx": np.arange(9)},
        **hdf5plugin.Blosc(),
    ),
    "HDF5 in seconds, with signs": lambda path: save_hdf5(
        path, {"ts": T / 1e6, "xs": X + 0.3, "ys": Y, "ps": 2 * P - 1}
    ),
    "HDF5 that states its unit": lambda path: save_hdf5(
        path, COLUMNS | {"t": T / 1000}, {"time_unit": "ms"}
    ),
    "HDF5 of records": lambda path: save_hdf5(path, {"CD/events": EVENTS}),
    "HDF5 table": lambda path: save_hdf5(path, {"left/events": TABLE[:, [1, 2, 0, 3]]}),
    "npy of records": lambda path: save_npy(
        path, np.rec.fromarrays([X, Y, P > 0, T], names="x,y,p,t")
    ),
    "npy table": lambda path: save_npy(path, TABLE),
    "npy table by columns": lambda path: save_npy(path, np.stack([X, Y, P, T]).T),
    "npy table on its side": lambda path: save_npy(path, np.stack([T / 1e6, X, Y, P])),
    "npz": lambda path: save_npz(path, **COLUMNS, notes=np.array([{}])),
    "npz in nanoseconds": lambda path: save_npz(path, **COLUMNS | {"t": T * 1000}),
    "text": lambda path: np.savetxt(path, TABLE / [1e6, 1, 1, 1], "%.9f %d %d %d"),
    "text with a fifth column": lambda path: np.savetxt(
        path, np.column_stack([TABLE, 1 - P]), "%d"
    ),
    "text with numbered rows and booleans": lambda path: path.write_text(
        "".join(f"{i},{t},{x},{y},{p > 0}\n" for i, (t, x, y, p) in enumerate(TABLE.tolist()))
    ),
    "gzipped text": lambda path: path.write_bytes(gzip.compress(TEXT, 1)),
    "zipped text": lambda path: save_zip(path, "run/events.txt", TEXT),
    "text with exponents": lambda path: np.savetxt(path, TABLE / [1e6, 1, 1, 1]),
    "text with an index column": lambda path: np.savetxt(
        path, np.column_stack([np.arange(len(T)), TABLE]), "%d", ",", header=",t,x,y,p", comments=""
    ),
    "text with a header": lambda path: np.savetxt(
        path,
        TABLE[:, ::-1],
        "%d,%d,%d,%d",
        newline="\r\n",
        header="Run 3\np,y,x,t [us]",
        comments="",
    ),
}
