"""Destinations for the cameras' events, besides the database."""

import json
from dataclasses import asdict
from typing import Protocol

from semcam.counting.rules import Event
from semcam.system.health import LOG
from semcam.transports.mqtt import MqttTransport


class EventSink(Protocol):
    def publish_event(self, camera_id: str, event: Event) -> None:
        """Deliver an event without blocking. The ingest thread calls this."""


class LogEventSink:
    """Logs changes of status."""

    def publish_event(self, camera_id: str, event: Event) -> None:
        if event.type == "status":
            LOG.info("camera %s: %s", camera_id, event.state)


class MqttEventSink:
    """Publishes each event as JSON on PREFIX/CAMERA/events."""

    def __init__(self, transport: MqttTransport) -> None:
        self._transport = transport

    def publish_event(self, camera_id: str, event: Event) -> None:
        fields = {name: value for name, value in asdict(event).items() if value not in (None, "")}
        self._transport.publish(f"{camera_id}/events", json.dumps({"camera": camera_id} | fields))
