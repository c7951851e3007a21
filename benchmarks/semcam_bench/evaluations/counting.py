"""Line-crossing counts at the receiver and at the sensor, compared with ground-truth tracks."""

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from semcam import Line, Sensor, TotalsSensor
from semcam.counting.rules import Rules
from semcam.imaging.transforms import get_size
from semcam.sources import open_source
from semcam.types import Size
from semcam_bench.harness.cvml import BoxesById, check_frame_count, read_tracks
from semcam_runtime import Receiver
from semcam_runtime.counting.offline import count_packets

_HYSTERESIS_PIXELS = 10


@dataclass(frozen=True)
class AxisLine:
    """A line across the whole frame at `axis` ("x" or "y") = `position` (normalized)."""

    axis: str
    position: float

    @property
    def name(self) -> str:
        return f"{self.axis} = {self.position}"

    def to_rule(self) -> Line:
        """Return the equivalent counting rule."""
        if self.axis == "x":
            return Line(self.name, ((self.position, 0), (self.position, 1)))
        return Line(self.name, ((0, self.position), (1, self.position)))


LINES = (
    *(AxisLine("x", position) for position in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)),
    *(AxisLine("y", position) for position in (0.4, 0.5, 0.6)),
)


def count_true_crossings(tracks: Sequence[BoxesById], line: AxisLine, frame_size: Size) -> int:
    """Count how often a box's bottom center changes side and moves 10 pixels clear of `line`."""
    width, height = frame_size
    sides_by_id = collections.defaultdict(list)
    for boxes in tracks:
        for track_id, (x0, _, x1, y1) in boxes.items():
            if line.axis == "x":
                offset = (x0 + x1) / 2 - line.position * width
            else:
                offset = y1 - line.position * height
            if abs(offset) > _HYSTERESIS_PIXELS:
                sides_by_id[track_id].append(offset > 0)
    return sum(
        previous != current
        for sides in sides_by_id.values()
        for previous, current in itertools.pairwise(sides)
    )


def evaluate_video(video: Path, tracks_path: Path) -> dict[str, dict[str, int]]:
    """Return the true count, the receiver's and the sensor's for each of `LINES`."""
    tracks = read_tracks(tracks_path)
    rules = tuple(line.to_rule() for line in LINES)
    sensor = Sensor()
    totals_sensor = TotalsSensor(rules, mtu=1200)
    receiver = Receiver()
    arrivals = []
    frame_count = 0
    for image, timestamp_s, _ in open_source(video):
        totals_sensor.push(image, timestamp_s)
        for packet in sensor.push(image, timestamp_s):
            arrivals.append((timestamp_s, packet))
        frame_count += 1
    check_frame_count(tracks, frame_count)
    events = list(count_packets(arrivals, Rules(rules)).query_events(-math.inf, math.inf))
    receiver.feed(totals_sensor.flush()[0])
    assert receiver.totals is not None
    return {
        line.name: {
            "true": count_true_crossings(tracks, line, get_size(image)),
            "receiver": sum(event.name == line.name for event in events),
            "sensor": sum(receiver.totals.lines[line.name]),
        }
        for line in LINES
    }
