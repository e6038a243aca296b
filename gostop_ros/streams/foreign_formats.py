"""Name the files that people give in place of a recording, and say what to do with each."""

import re
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import first_bytes

_SAVE = "save the columns t, x, y and p with numpy.savez"
_HEAD_BYTES = 512
_ADVICE_BY_START = {
    rb"#!AER-DAT3": "AEDAT 3. Convert it to AEDAT4 with the file converter of iniVation's DV",
    rb"#!AER-DAT1": "AEDAT 1.0. Play it in jAER, and log it again as AEDAT 2.0",
    rb"Event Stream": "an Event Stream file. Run: faery input file IN.es output file OUT.raw",
    rb"#ROS(BAG|RECORD) V1": "a ROS bag of the old format 1. Update it with ROS 1's rosbag fix",
    rb"MATLAB 5": f"a MATLAB file. Save it again with -v7.3, or load it with SciPy and {_SAVE}",
    rb"\x80[\x02-\x05]": f"a Python pickle, which is unsafe to open. Load it, and {_SAVE}",
    rb"PAR1|ARROW1": f"a Parquet or Arrow table. Load it with pandas, and {_SAVE}",
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types|_rels/|xl/|docProps/|mimetype)": (
        "a spreadsheet or an office document. Save the events as CSV"
    ),
    rb"\xff\xfe|\xfe\xff": "UTF-16 text. Save it as UTF-8",
    rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3": (
        "a video, which has no events. A simulator such as v2e can make events from it"
    ),
    rb"\x89PNG|\xff\xd8\xff": "an image. Give the folder that holds the events and images.txt",
    rb"7z\xbc\xaf|Rar!|\xfd7zXZ|BZh[1-9]1AY|.{257}ustar": "an archive. Unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the recording with git lfs pull",
    rb"(?i)\s*<(!doctype html|html)": "a web page, so its download has failed. Download it again",
}
_ADVICE_BY_SUFFIX = {  # for formats that have no header
    ".bin": f"binary with no header, as N-MNIST's files are. Load it with tonic, and {_SAVE}",
    ".raw": "RAW with no header to name its encoding. Convert it with metavision_file_to_dat",
    ".dat": f"binary with no Prophesee header. Load it with the program that wrote it, and {_SAVE}",
}


def refuse_foreign_format(path: Path) -> None:
    """Raise `GostopError` if a file is of a known kind that cannot be read."""
    head = first_bytes(path, _HEAD_BYTES)
    for start, advice in _ADVICE_BY_START.items():
        if re.match(start, head, re.DOTALL):
            raise GostopError(f"{path} is {advice}")


def refuse_headerless_format(path: Path) -> None:
    """Raise `GostopError` if a binary file that has no known header has a telling name."""
    advice = _ADVICE_BY_SUFFIX.get(path.suffix.lower())
    if advice and re.search(rb"[\0-\x08]", first_bytes(path, _HEAD_BYTES)):
        raise GostopError(f"{path} is {advice}")
