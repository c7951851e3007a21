"""Reports to the receiver that the sensor is blind, and why."""

from semcam.encoder.packetizer import Packetizer
from semcam.wire.records import Blind, BlindReason, Sleep

_MAX_DELAY_S = 1.0


class BlindNotice:
    """Repeats the reason in every packet, so that it survives packet loss and late joins."""

    def __init__(self) -> None:
        self._reason: BlindReason | None = None
        self._written_reason: BlindReason | None = None
        # A fault that ends before the rate limits allow a packet is still reported once.
        self._unreported_reason: BlindReason | None = None
        self._unreported_s = 0.0

    @property
    def is_overdue(self) -> bool:
        """Whether the rate limits have delayed the report of a fault."""
        return self._unreported_s > _MAX_DELAY_S

    @property
    def is_pending(self) -> bool:
        """Whether a change of the reason has yet to be written."""
        return self._get_due_reason() != self._written_reason

    def advance(self, elapsed_s: float) -> None:
        if self._unreported_reason is not None:
            self._unreported_s += elapsed_s

    def set_reason(self, reason: BlindReason | None) -> None:
        self._reason = reason
        if reason is not None and self._written_reason is None:
            self._unreported_reason = reason

    def write(self, packetizer: Packetizer, *, must_repeat: bool) -> None:
        """Add a `Blind` record if the reason has changed, or if it persists and `must_repeat`."""
        reason = self._get_due_reason()
        if reason == self._written_reason and not (reason and must_repeat):
            return
        if reason is None and not packetizer.has_blind_record:
            is_written = True  # A packet without the record implies that the sensor can see.
        else:
            is_written = packetizer.add_blind_record(Blind(reason))
        if not is_written and reason is not None and packetizer.is_empty:
            # At the minimum MTU, only this record fits beside the stream parameters. It also marks
            # the time as unobserved.
            is_written = packetizer.add(Sleep(1)) is not None
        if is_written:
            self._written_reason = reason
            self._unreported_reason = None
            self._unreported_s = 0.0

    def roll_back(self, record: Blind) -> None:
        """Make the reason pending again, because `record` was never transmitted."""
        if record.reason is not None:
            self._written_reason = None
            self._unreported_reason = record.reason

    def _get_due_reason(self) -> BlindReason | None:
        return self._reason or self._unreported_reason
