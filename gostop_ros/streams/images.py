"""Images as cameras and bags give them, turned into 8-bit grey or BGR."""

from typing import Any

import cv2
import numpy as np
from rosbags.image import ImageError
from rosbags.image.image import Format, convert_color, to_cvtype

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array

_GENERIC = {1: "mono", 3: "bgr", 4: "bgra"}  # such as 8UC3, by number of channels


def eight_bit(image: Array) -> Array:
    """Scale by the bits in use: some drivers fill 16, and some leave 10 or 12 at the bottom."""
    if image.dtype == np.uint8:
        return image
    brightest = int(image.max(initial=0))
    bits = next((bits for bits in (8, 10, 12) if brightest < 1 << bits), 16)
    return np.asarray(image >> bits - 8, np.uint8)


def decode_picture(data: bytes | Array) -> Array:
    """A PNG, JPEG or the like."""
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if len(data) else None
    if image is None or image.dtype.kind != "u":
        raise GostopError("a frame is not an 8-bit or 16-bit picture")
    return eight_bit(image)


def image_pixels(message: Any) -> Array:
    """The pixels of a sensor_msgs Image or CompressedImage, from rclpy or from a bag."""
    if hasattr(message, "format"):
        return decode_picture(message.data)
    encoding, width, height = message.encoding, message.width, message.height
    try:
        bits, layout, number_type, channels = to_cvtype(encoding)
        if number_type not in ("uint8", "uint16"):
            raise ImageError
        if layout == Format.GENERIC:
            encoding = f"{_GENERIC[channels]}{bits}"
        row_bytes = width * channels * bits // 8
        step = message.step or row_bytes
        if not (0 < row_bytes <= step and 0 < len(message.data) == height * step):
            raise GostopError("a frame's size does not match its data")
        rows = np.frombuffer(message.data, np.uint8).reshape(height, step)[:, :row_bytes].copy()
        order = np.dtype(number_type).newbyteorder(">" if message.is_bigendian else "<")
        image = rows.view(order).astype(number_type, copy=False).reshape(height, width, channels)
        if channels == 1:
            image = image[:, :, 0]
        if not encoding.startswith("mono"):
            image = convert_color(image, encoding, f"bgr{bits}")
    except (ImageError, KeyError, cv2.error):
        raise GostopError(f"frames encoded as {encoding[:40]!r} cannot be read") from None
    return eight_bit(image)
