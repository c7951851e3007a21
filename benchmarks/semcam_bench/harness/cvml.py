"""Reads ground-truth tracks in CVML, the XML format of PETS 2009."""

from pathlib import Path
from xml.etree import ElementTree

from semcam.errors import InputError

BoxesById = dict[int, tuple[float, float, float, float]]
"""One frame's boxes (x0, y0, x1, y1, in pixels) by track ID."""


def read_tracks(path: Path) -> list[BoxesById]:
    """Return the boxes of each frame."""
    try:
        tracks = [_parse_frame(frame) for frame in ElementTree.parse(path).iter("frame")]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a valid CVML file: {error!r}") from None
    if not any(tracks):
        raise InputError(f"{path} contains no <frame> with an <object> and its <box>")
    return tracks


def check_frame_count(tracks: list[BoxesById], video_frame_count: int) -> None:
    """Raise `InputError` unless `tracks` labels exactly the frames of the video."""
    if len(tracks) != video_frame_count:
        raise InputError(
            f"the tracks label {len(tracks)} frames, but the video has {video_frame_count}"
        )


def _parse_frame(frame: ElementTree.Element) -> BoxesById:
    boxes = {}
    for item in frame.iter("object"):
        for box in item.iter("box"):
            x, y, width, height = (float(box.attrib[key]) for key in ("xc", "yc", "w", "h"))
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            boxes[int(item.attrib["id"])] = corners
    return boxes
