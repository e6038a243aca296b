"""Events in Prophesee's RAW and DAT files, which faery decodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import first_bytes
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.columns import GAP, ColumnBlock, EventColumns

_SENSOR_SIZES = ((304, 240), (320, 320), (480, 360), (640, 480), (1280, 720))
_UNSTATED_SIZE = (1 << 14, 1 << 14)  # holds every coordinate that the formats can store
_HEAD_BYTES = 1 << 14


def open_columns(path: Path) -> EventColumns:
    """Open a RAW file in EVT 2.0 or 3.0, or a DAT file."""
    with _open_decoder(path) as decoder:
        metadata: dict[str, Any] = {"time_unit": "us"}
        if decoder.dimensions != _UNSTATED_SIZE:
            metadata["width"], metadata["height"] = decoder.dimensions

    def blocks(report: ReadReport) -> Iterator[ColumnBlock]:
        with _open_decoder(path) as decoder:
            while True:
                try:
                    packet = next(decoder, None)
                except RuntimeError as error:  # the decoder has passed the bad bytes
                    report.skip_packet(error)
                    yield GAP
                    continue
                if packet is None:
                    return
                events = packet.get("events", ()) if isinstance(packet, dict) else packet
                if len(events):
                    yield [events[name] for name in events.dtype.names]

    return EventColumns(blocks, metadata, possible_sizes=_SENSOR_SIZES)


def _open_decoder(path: Path) -> Any:
    import faery

    head = first_bytes(path, _HEAD_BYTES)
    is_raw = b"% evt " in head or b"% format EVT" in head
    try:
        if is_raw:
            decoder = faery.evt.Decoder(path, _UNSTATED_SIZE, None)
        else:
            decoder = faery.dat.Decoder(path, _UNSTATED_SIZE, "dat2")
    except RuntimeError as error:
        raise GostopError(f"{path} is a Prophesee file that cannot be read: {error}") from None
    if decoder.version == "evt2.1":
        raise GostopError(f"{path} is RAW in EVT 2.1. Convert it with metavision_file_to_dat")
    if decoder.dimensions is None:
        raise GostopError(f"{path} holds a Prophesee camera's triggers, and not its events")
    return decoder
