"""The errors that semcam raises deliberately. Each message is one line that names the cause."""


class SemcamError(Exception):
    """The base class of all errors of semcam."""


class InputError(SemcamError, ValueError):
    """A frame, mask, timestamp, setting or file cannot be used."""


class PacketError(SemcamError, ValueError):
    """A packet cannot be used. The receiver that rejected it is unchanged."""


class BundleError(SemcamError, ValueError):
    """A model bundle is missing, damaged or of another format version."""


class EngineError(SemcamError, RuntimeError):
    """A requested inference engine is unavailable, or has failed."""
