"""USB cameras, read by OpenCV."""

import sys

import cv2

from semcam.sources.live.camera import LiveFrame, LiveFrames, get_boot_time_s
from semcam.types import Size


def read_device(device: int | str, size: Size | None) -> LiveFrames:
    """Yield a camera's frames. Without `size`, OpenCV asks the driver for 640x480."""
    backend = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
    capture = cv2.VideoCapture(device, backend)
    try:
        if not capture.isOpened():
            raise OSError("the device is missing or busy, or this user may not open it")
        if size is not None:
            # USB 2 carries large frames at full rate only when they are compressed.
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        while True:
            has_frame, image = capture.read()  # This times out by itself after 10 s.
            if not has_frame:
                return
            height, width = image.shape[:2]
            if size is not None and (width, height) != size:
                raise OSError(f"it has no {size[0]}x{size[1]} mode, and offers {width}x{height}")
            yield LiveFrame(image.view, arrival_s=get_boot_time_s())
    finally:
        capture.release()
