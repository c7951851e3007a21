"""The immutable results of `Encoder.plan` and `Encoder.commit`."""

from dataclasses import dataclass
from typing import NamedTuple

from semcam.encoder.objects.plan import ObjectPlan
from semcam.encoder.policy import PolicyObservation
from semcam.wire.packet import parse_packet
from semcam.wire.records import Appearance, Departure, Motion, ShapeUpdate


class TransmitPlan(NamedTuple):
    """What one call may send, before the policy's decisions."""

    overdue_packets: tuple[bytes, ...] = ()
    """The packets of a batch that ended before this call."""
    objects: ObjectPlan | None = None
    """None if no transmit slot is open."""
    requires_packet: bool = False
    """Whether a heartbeat, a notice or the background triggers a packet."""

    @property
    def object_ids(self) -> tuple[int, ...]:
        """The objects that the policy decides on."""
        return self.objects.policy_object_ids if self.objects else ()

    @property
    def observations(self) -> tuple[PolicyObservation, ...]:
        """The policy's input for each of `object_ids`."""
        return self.objects.observations if self.objects else ()


@dataclass(frozen=True)
class EncodeResult:
    """The packets of one call, and their attribution to objects."""

    packets: tuple[bytes, ...]
    triggering_ids: tuple[int, ...] = ()
    """Those of the plan's `object_ids` that caused a packet: through a guard, or through their
    action where no packet was scheduled."""

    def count_object_bits(
        self, record_class: type[Motion | ShapeUpdate | Appearance | Departure]
    ) -> dict[int, float]:
        """Return the bits of the records of one class, by object ID. It parses the packets."""
        bits: dict[int, float] = {}
        for packet in map(parse_packet, self.packets):
            for record, record_bits in zip(packet.records, packet.record_bits, strict=True):
                if isinstance(record, record_class):
                    bits[record.id] = bits.get(record.id, 0.0) + record_bits
        return bits
