"""Counts a finished sequence of packets, with the code that the server runs."""

import contextlib
import math
import sqlite3
from collections.abc import Iterable

from semcam.counting.rules import Rules
from semcam.errors import PacketError
from semcam.inference.loader import open_bundle
from semcam.stream.prediction import Predictor
from semcam_runtime.counting.camera_counter import CameraCounter
from semcam_runtime.counting.repository import MIGRATION, SCHEMA, EventRepository
from semcam_runtime.counting.scene_change import SceneChangeDetector
from semcam_runtime.counting.stream_counter import CountingResults
from semcam_runtime.stream_decoder import SceneReceived, StreamDecoder

_BATCH_SIZE = 256


def count_packets(arrivals: Iterable[tuple[float, bytes]], rules: Rules) -> EventRepository:
    """Count unencrypted packets, each given after its arrival time, in any order."""
    database = sqlite3.connect("")  # a temporary file, so a long recording needs no more memory
    database.executescript(SCHEMA + MIGRATION)
    repository = EventRepository(database, "")
    predictor = Predictor(open_bundle(None, "cpu").load_engine("predictor"))
    decoder = StreamDecoder(predictor)
    scene_changes = SceneChangeDetector()
    counter = CameraCounter(database, "", predictor)
    counter.set_rules(rules, -math.inf)
    for received_at, packet in arrivals:
        parsed = None
        with contextlib.suppress(PacketError):
            for event in decoder.feed(packet, received_at):
                if isinstance(event, SceneReceived):
                    parsed = event.packet
        counter.add_packet(packet, received_at, parsed)
        if decoder.timeline and (
            changes := list(scene_changes.detect_changes(decoder.timeline, received_at))
        ):
            repository.add_results(CountingResults(changes))
        if counter.queued_count >= _BATCH_SIZE:
            # The search covers only `LATE_LIMIT_S`, so it cannot wait for the last packet.
            counter.locate_packets(received_at)
    counter.advance(math.inf)
    return repository
