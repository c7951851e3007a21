"""HTTP: the cameras, and their lines and zones."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import ConfigDict, with_config

from semcam.counting.rules import Rules
from semcam_runtime.server.api.dependencies import CameraDependency, IngestDependency
from semcam_runtime.server.ingest.snapshot import CameraSnapshot, CameraStatus

router = APIRouter(prefix="/api/cameras", tags=["cameras"])


@dataclass
class Occupancy:
    state: str
    count: int | None


@dataclass
class CameraState:
    """Times are Unix seconds. Packet counts are since the server started."""

    id: str
    name: str
    status: CameraStatus
    problem: str | None
    stream_token: str
    counts_only: bool
    size: tuple[int, int] | None
    last_heard: float | None
    bitrate: float
    bytes_today: int
    delay_s: float
    background_at: float | None
    background_share: float
    zones: dict[str, Occupancy]
    photo: str
    photo_at: float | None
    photo_progress: float
    packets: int
    replayed: int
    unreadable: int


@dataclass
class NewCamera:
    name: str
    sealed: bool = True


@dataclass
class AddedCamera:
    id: str
    key: str | None
    """In hexadecimal. It is not shown again."""


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class RulesUpdate(Rules):
    """Unknown keys are refused at every level, since a misspelled one would delete a rule."""


def _build_state(snapshot: CameraSnapshot) -> CameraState:
    fields = dict(vars(snapshot))
    fields["zones"] = {
        name: Occupancy(state, None if state == "unknown" else count)
        for name, (state, count) in snapshot.zones.items()
    }
    return CameraState(**fields)


@router.get("")
async def list_cameras(ingest: IngestDependency) -> list[CameraState]:
    return [_build_state(snapshot) for snapshot in await ingest.list_camera_snapshots()]


@router.post("", status_code=201)
async def add_camera(ingest: IngestDependency, new_camera: NewCamera) -> AddedCamera:
    config = await ingest.add_camera(new_camera.name, encrypted=new_camera.sealed)
    return AddedCamera(config.id, config.key.hex() if config.key else None)


@router.get("/{camera}")
async def get_camera(ingest: IngestDependency, handle: CameraDependency) -> CameraState:
    return _build_state(await ingest.get_camera_snapshot(handle.config.id))


@router.delete("/{camera}", status_code=204)
async def remove_camera(ingest: IngestDependency, handle: CameraDependency) -> None:
    """Delete the camera's key and events. Its recordings stay until retention deletes them."""
    await ingest.remove_camera(handle.config.id)


@router.get("/{camera}/rules")
async def get_rules(handle: CameraDependency) -> Rules:
    return handle.config.read_rules()


@router.put("/{camera}/rules")
async def set_rules(
    ingest: IngestDependency, handle: CameraDependency, rules: RulesUpdate
) -> Rules:
    """Replace the lines and zones, given in normalized coordinates. Past counts are kept."""
    return await ingest.set_rules(handle.config.id, Rules(rules.lines, rules.zones))
