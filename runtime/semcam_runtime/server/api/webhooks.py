"""HTTP: packets that a LoRaWAN or satellite gateway forwards."""

import time

from fastapi import APIRouter, HTTPException, Request

from semcam.errors import InputError
from semcam.wire.packet import MAX_BYTES
from semcam_runtime.server.api.dependencies import IngestDependency
from semcam_runtime.server.api.gateway_messages import GatewayMessage, parse_message
from semcam_runtime.server.ingest.client import BufferFullError

router = APIRouter(tags=["gateways"])

_MAX_DELIVERY_DELAY_S = 30 * 86400  # a gateway's time that is older comes from an unset clock
_BINARY_CONTENT_TYPE = "application/octet-stream"


@router.post("/api/packets/", include_in_schema=False)
@router.post("/api/packets")
async def receive_packet(
    ingest: IngestDependency, request: Request, camera: str | None = None
) -> dict[str, bool]:
    """Receive a bare packet, or a JSON webhook of The Things Stack, ChirpStack or RockBLOCK.

    The gateway token is enough. An encrypted packet is routed by its key, and an unencrypted one
    by `camera` or the message's device name. A dropped packet still gets status 200, since a
    gateway would only send it again.
    """
    message = parse_message(request.headers.get("content-type", ""), await request.body())
    if _is_protobuf_webhook(request):
        raise InputError("Protobuf webhooks are not supported: set the webhook's format to JSON")
    if len(message.packet) > MAX_BYTES:
        raise InputError(
            f"a packet has at most {MAX_BYTES} bytes, not {len(message.packet)}; "
            "a webhook's format must be JSON"
        )
    if not message.packet:
        return {"accepted": False}
    device_name = camera or message.device_name
    try:
        is_accepted = await ingest.add_gateway_packet(
            message.packet, device_name, _get_plausible_time(message)
        )
    except BufferFullError:
        raise HTTPException(503, "the disk is full: send the packet again later") from None
    return {"accepted": is_accepted}


def _is_protobuf_webhook(request: Request) -> bool:
    """ChirpStack adds `event` to the query, and The Things Stack adds a header of its own."""
    is_binary = request.headers.get("content-type", "").lower().startswith(_BINARY_CONTENT_TYPE)
    is_things_stack = "x-tts-domain" in request.headers
    return is_binary and ("event" in request.query_params or is_things_stack)


def _get_plausible_time(message: GatewayMessage) -> float | None:
    now_s = time.time()
    if message.received_at_s is None or now_s - message.received_at_s > _MAX_DELIVERY_DELAY_S:
        return None
    return min(message.received_at_s, now_s)
