"""Sends packets through an MQTT broker, on PREFIX/CAMERA/up and PREFIX/CAMERA/down."""

import contextlib
import functools
import hashlib
import queue
import socket
import ssl
import sys
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from semcam.errors import InputError
from semcam.system.health import Health
from semcam.transports.address import Address
from semcam.transports.base import Send
from semcam.wire.packet import MAX_BYTES

_DEFAULT_KEEPALIVE_S = 60
_RECONNECTS_PER_KEEPALIVE = 4
_UNACKNOWLEDGED_TIMEOUT_MS = 60_000
_CLOSE_TIMEOUT_S = 2
_MAX_QUEUED_MESSAGES = 20_000
_BACKPRESSURE_TIMEOUT_S = 5
_MAX_CLIENT_ID_LENGTH = 23  # Every broker must accept this many letters and digits.
_RECEIVE_OVERFLOW = "the receive queue is full, so packets are being dropped"


class MqttTransport:
    """Connects in the background, and reconnects after each disconnection."""

    def __init__(
        self,
        address: Address,
        camera: str | None,
        keepalive_s: int | None = None,
    ) -> None:
        self.address = address
        self.health = Health(address)
        self._prefix = address.topic_prefix
        if any(character in self._prefix for character in "+#\0"):
            raise InputError(f"the topic {self._prefix!r} may not hold + or #")
        if camera:
            self._base_topic = f"{self._prefix}/{camera}"
            self._subscription = f"{self._base_topic}/down"
        else:
            self._base_topic = self._prefix
            self._subscription = f"{self._prefix}/+/up"
        self._received: queue.Queue[tuple[bytes, Send]] = queue.Queue(_MAX_QUEUED_MESSAGES)
        keepalive_s = keepalive_s or _DEFAULT_KEEPALIVE_S
        client_id = address.options.get("client_id") or _derive_client_id(self._prefix, camera)
        self._client = self._create_client(client_id, keepalive_s)
        self._client.connect_async(address.host, address.port, keepalive_s)
        self._client.loop_start()

    def send(self, packet: bytes) -> bool:
        return self._publish_packet(f"{self._base_topic}/up", packet)

    def publish(self, topic: str, message: str) -> None:
        """Publish under the prefix at QoS 1. The message is queued while disconnected."""
        result = self._client.publish(f"{self._prefix}/{topic}", message, qos=1)
        if result.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
            self.health.record_failure("the send queue is full, so events are not being published")

    def receive(self) -> list[tuple[bytes, Send]]:
        received = [self._received.get_nowait() for _ in range(self._received.qsize())]
        if not received and self.health.problem == _RECEIVE_OVERFLOW:
            self.health.record_success()
        return received

    def close(self) -> None:
        with contextlib.suppress(RuntimeError, ValueError):  # Raised when disconnected.
            self._publish_availability("offline").wait_for_publish(_CLOSE_TIMEOUT_S)
        self._client.on_disconnect = None
        self._client.disconnect()

    def _create_client(self, client_id: str, keepalive_s: int) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, client_id=client_id)
        if self.address.user:
            client.username_pw_set(self.address.user, self.address.password)
        if self.address.scheme == "mqtts":
            client.tls_set_context(_create_tls_context(self.address.options))
        client.will_set(f"{self._base_topic}/availability", "offline", qos=1, retain=True)
        client.max_queued_messages_set(_MAX_QUEUED_MESSAGES)
        client.reconnect_delay_set(1, max(keepalive_s // _RECONNECTS_PER_KEEPALIVE, 1))
        client.on_socket_open = _set_unacknowledged_timeout
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_disconnect = self._on_disconnect
        return client

    def _publish_availability(self, availability: str) -> MQTTMessageInfo:
        topic = f"{self._base_topic}/availability"
        return self._client.publish(topic, availability, qos=1, retain=True)

    def _publish_packet(self, topic: str, packet: bytes) -> bool:
        if not self._client.is_connected():
            return False
        return self._client.publish(topic, packet).rc == MQTTErrorCode.MQTT_ERR_SUCCESS

    def _on_connect(
        self, client: Client, _userdata: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        if reason.is_failure:
            self.health.record_failure(f"the broker refused the connection: {reason}")
            return
        client.subscribe(self._subscription)
        self._publish_availability("online")

    def _on_connect_fail(self, *_: Any) -> None:
        # paho calls this while it handles the exception, and does not pass the exception.
        self.health.record_failure(sys.exc_info()[1] or "no connection")

    def _on_subscribe(
        self, _client: Client, _userdata: Any, _id: int, reasons: list[ReasonCode], _properties: Any
    ) -> None:
        if any(reason.is_failure for reason in reasons):
            self.health.record_failure(
                f"the broker refused the subscription to {self._subscription}"
            )
        else:
            self.health.record_success(announce=True)

    def _on_disconnect(self, *_: Any) -> None:
        self.health.record_failure(self.health.problem or "the connection to the broker was lost")

    def _on_message(self, _client: Client, _userdata: Any, message: MQTTMessage) -> None:
        reply_topic = f"{message.topic.rpartition('/')[0]}/down"
        reply = functools.partial(self._publish_packet, reply_topic)
        packet = bytes(message.payload[: MAX_BYTES + 1])
        try:
            # Blocking the network thread applies backpressure to the broker.
            self._received.put((packet, reply), timeout=_BACKPRESSURE_TIMEOUT_S)
        except queue.Full:
            self.health.record_failure(_RECEIVE_OVERFLOW)


def _derive_client_id(prefix: str, camera: str | None) -> str:
    """Return an id that is the same at each connection.

    The broker then ends a stale session at once. Under a new id that session would time out
    later, and its last will would overwrite the new session's `online`.
    """
    identity = f"{prefix}/{camera}" if camera else f"{prefix} on {socket.gethostname()}"
    return f"semcam{hashlib.sha256(identity.encode()).hexdigest()}"[:_MAX_CLIENT_ID_LENGTH]


def _set_unacknowledged_timeout(_client: Client, _userdata: Any, connection: Any) -> None:
    """Detect a dead connection from unacknowledged data, however long the keep-alive is."""
    if sys.platform == "linux":
        connection.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_TIMEOUT_MS
        )


def _create_tls_context(options: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.get("ca"))
        if "cert" in options:
            context.load_cert_chain(options["cert"], options.get("key"))
    except OSError as error:
        paths = [options[name] for name in ("ca", "cert", "key") if name in options]
        raise InputError(f"cannot load {' or '.join(paths)}: {error}") from None
    if options.get("ca"):
        # From Python 3.13 the default rejects a CA without the key usage extension, such as
        # one made by mosquitto-tls(7). The chain and the host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
