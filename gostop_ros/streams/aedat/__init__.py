"""Read and write AEDAT4 recordings.

dv-processing does neither here. It refuses a file that is cut short or whose index is damaged, and
it stops at a bad packet. Its writer aborts the process on a full disk, and writes no checksums.
"""

from gostop_ros.streams.aedat.container import SUFFIX
from gostop_ros.streams.aedat.reader import Recording
from gostop_ros.streams.aedat.writer import write_recording

__all__ = ["SUFFIX", "Recording", "write_recording"]
