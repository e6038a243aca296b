"""Find a camera's frames among the named arrays of a NumPy or HDF5 file."""

import logging
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.streams.images import RENDERED_IMAGE_NAME, check_frame_size
from gostop_ros.streams.recording import choose
from gostop_ros.streams.tables.columns import TIME_NAME, StoredFrames, time_unit_metadata
from gostop_ros.streams.tables.stored_arrays import (
    READ_ERRORS,
    StoredArray,
    is_numeric,
    is_vector,
    kinship,
)

logger = logging.getLogger(__name__)

_FRAMES_NAME = re.compile(r"image|img|frame|aps|gr[ae]y|intensity", re.IGNORECASE)
_NAME_PREFIX = re.compile(r"^(image|img|frame|aps|gr[ae]y|intensity)s?(_raw)?_?", re.IGNORECASE)
_MAX_FRAMES = 10_000_000


def find_frames(
    path: Path, arrays: Mapping[str, StoredArray], events_name: str, wanted: str
) -> StoredFrames | None:
    """Find a stack of images, (N, height, width) or in colour, with a vector of N times beside it.

    Args:
        path: The file, for messages.
        arrays: All its arrays, by their paths within it.
        events_name: The path of the events.
        wanted: The stack to take. If it is empty, the nearest to the events is taken.
    """
    stacks = {name: name for name, array in arrays.items() if _is_stack(array.shape)}
    if not wanted:
        ranks = {
            name: rank
            for name in stacks
            if _FRAMES_NAME.search(name)
            and not RENDERED_IMAGE_NAME.search(name)
            and (rank := kinship(name, events_name)) is not None
        }
        stacks = {name: name for name, rank in ranks.items() if rank == max(ranks.values())}
        if not stacks:
            return None
    name = choose(path, stacks, wanted, "image_topic")
    stack = arrays[name]
    time_name = _find_times(arrays, name)
    if not time_name or not is_numeric(stack):
        logger.warning(f"{path}: the frames in {name} are left out, as there is no {name}_ts")
        return None

    def image(index: int) -> Array:
        return _read_image(stack.shape[1:], partial(stack.read_item, index))

    unit = time_unit_metadata(_NAME_PREFIX.sub("", posixpath.basename(time_name))).get("time_unit")
    times = np.ravel(arrays[time_name].read_all())
    return StoredFrames((stack.shape[2], stack.shape[1]), times, image, unit)


def from_images(
    groups: Mapping[str, Sequence[tuple[Any, StoredArray]]], events_name: str
) -> StoredFrames | None:
    """Return frames that are stored as an array each. `groups` has their times and arrays."""
    for group, stamped in groups.items():
        is_of_frames = _FRAMES_NAME.search(group) and not RENDERED_IMAGE_NAME.search(group)
        if is_of_frames and kinship(f"{group}/", events_name) is not None:
            times, images = zip(*sorted(stamped, key=lambda entry: entry[0]), strict=True)
            break
    else:
        return None

    def image(index: int) -> Array:
        return _read_image(images[index].shape, images[index].read_all)

    height, width = images[0].shape[:2]
    return StoredFrames((width, height), np.array(times, float), image)


def _read_image(shape: tuple[int, ...], read: Callable[[], Array]) -> Array:
    check_frame_size(shape[1], shape[0])
    try:
        pixels = np.atleast_3d(read())
    except READ_ERRORS:
        raise GostopError("a frame is damaged") from None
    return pixels[:, :, 0] if pixels.shape[2] < 3 else pixels[:, :, :3]


def _is_stack(shape: tuple[int, ...]) -> bool:
    has_channels = shape[3:] in ((), (1,), (3,), (4,))
    return len(shape) >= 3 and has_channels and 0 < shape[0] <= _MAX_FRAMES and min(shape[1:3]) > 4


def _find_times(arrays: Mapping[str, StoredArray], stack_name: str) -> str | None:
    """Return the vector in a stack's group that has a time's name and one value for each frame."""
    group, own_name = posixpath.split(stack_name)
    for name, array in arrays.items():
        parent, leaf = posixpath.split(name)
        has_length = is_vector(array.shape) and max(array.shape) == arrays[stack_name].shape[0]
        endings = (leaf.removeprefix(f"{own_name}_"), _NAME_PREFIX.sub("", leaf))
        is_time = is_numeric(array) and any(map(TIME_NAME.fullmatch, endings))
        if parent == group and has_length and is_time:
            return name
    return None
