"""Convert the images of cameras, bags and files to 8-bit grey or BGR."""

import io
import re
import warnings
from typing import Any

import cv2
import numpy as np
from PIL import Image
from rosbags.image import ImageError
from rosbags.image.image import Format, convert_color, to_cvtype

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import MAX_SIDE_PX, Array

_COLOURS_BY_CHANNELS = {1: "mono", 3: "bgr", 4: "bgra"}  # for generic encodings, such as 8UC3
# Images with these words in their names are drawn from events, and are not the frames.
RENDERED_IMAGE_NAME = re.compile("overlay|render|preview|visuali[sz]|accumul|depth|time_surface")


def to_8_bit(image: Array) -> Array:
    """Scale an image to 8 bits from the smallest of 8, 10, 12 and 16 that holds its values.

    Some drivers use all 16 bits of a pixel, and some only the lowest 10 or 12. Floats run
    from 0 to 1 if none is above 1, and otherwise are taken as whole numbers.
    """
    if image.dtype == np.uint8:
        return image
    if image.dtype.kind != "u":
        scale = 255 if image.dtype.kind == "f" and not (image > 1).any() else 1
        image = np.rint(np.nan_to_num(image * float(scale)).clip(0, 0xFFFF)).astype(np.uint16)
    bits_in_use = int(image.max(initial=0)).bit_length()
    depth = next((bits for bits in (8, 10, 12) if bits_in_use <= bits), 16)
    return np.asarray(image >> (depth - 8), np.uint8)


def decode_image(data: bytes | Array) -> Array:
    """Decode a PNG, a JPEG or any other image file that OpenCV reads."""
    check_frame_size(*_declared_size(data))
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None or image.dtype.kind != "u":
        raise GostopError("a frame is not an 8-bit or 16-bit image")
    return to_8_bit(image)


def check_frame_size(width: int, height: int) -> None:
    """Refuse a frame that is larger than any sensor, before it is decoded."""
    if max(width, height) > MAX_SIDE_PX:
        raise GostopError(
            f"a frame has {width} x {height} px, but the limit is {MAX_SIDE_PX} a side"
        )


def _declared_size(data: bytes | Array) -> tuple[int, int]:
    """Return the size in an image file's header, which OpenCV cannot read alone."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a large image
            with Image.open(io.BytesIO(bytes(data))) as image:
                return image.size
    except Image.DecompressionBombError:
        raise GostopError(f"a frame is far over the limit of {MAX_SIDE_PX} px a side") from None
    except (OSError, ValueError):
        raise GostopError("a frame is not an image") from None


def image_pixels(message: Any) -> Array:
    """Return the pixels of a sensor_msgs Image or CompressedImage, from rclpy or from rosbags.

    Raises:
        GostopError: The encoding is not supported, or the data is malformed.
    """
    if hasattr(message, "format"):
        return decode_image(message.data)
    encoding = message.encoding
    try:
        bits, colour_format, dtype, channels = to_cvtype(encoding)
        if dtype not in ("uint8", "uint16"):
            raise ImageError
        if colour_format == Format.GENERIC:
            encoding = f"{_COLOURS_BY_CHANNELS[channels]}{bits}"
        image = _unpack_rows(message, np.dtype(dtype), channels)
        if not encoding.startswith("mono"):
            image = convert_color(image, encoding, f"bgr{bits}")
    except (ImageError, KeyError, cv2.error):
        raise GostopError(f"frames encoded as {encoding[:40]!r} cannot be read") from None
    return to_8_bit(image)


def _unpack_rows(message: Any, dtype: np.dtype[Any], channels: int) -> Array:
    """Copy an Image's data to an array in the host's byte order, without the rows' padding."""
    row_bytes = message.width * channels * dtype.itemsize
    step = message.step or row_bytes
    if not (0 < row_bytes <= step and 0 < len(message.data) == message.height * step):
        raise GostopError("a frame's size does not match its data")
    padded_rows = np.frombuffer(message.data, np.uint8).reshape(message.height, step)
    rows = padded_rows[:, :row_bytes].copy()
    stored_dtype = dtype.newbyteorder(">" if message.is_bigendian else "<")
    values = rows.view(stored_dtype).astype(dtype, copy=False)
    return values if channels == 1 else values.reshape(message.height, message.width, channels)
