"""Logging for unattended programs: secrets are redacted, and a lasting problem is logged once."""

import logging
import re

LOG = logging.getLogger("semcam")
_CREDENTIALS_PATTERN = re.compile(r"(?<=//)[^/]*?:.*@|(?<=//)[^/\s]*@|^(?!\w+://)[^/\s]*:.*@")
_SECRET_OPTION_PATTERN = re.compile(
    r"""((?:pas|pw|token|secret|auth|key)\w*\s*=\s*)("[^"]*"|'[^']*'|(?:(?!&\w+=)\S)*)""",
    re.IGNORECASE,
)
# Cameras and video services put tokens anywhere after the host, under any name. The paths of our
# own transports are a topic prefix and a device, which an operator needs to see.
_URL_PATH_PATTERN = re.compile(
    r"(\b(?!mqtts?:|serial:)[a-z][a-z0-9+]*:/{1,2}[^/?#\s]+[/?#]"
    r"|^(?:\*\*\*@[^/?#\s]+|[\w.-]+:\d+|\d+(?:\.\d+){3})[/?#]"
    r"|^[^?\s]+\?(?=\w+=))\S+",
    re.IGNORECASE,
)


def redact_secrets(text: str) -> str:
    """Return text without the credentials, path and query of any URL, or a pipeline's secrets.

    >>> redact_secrets("rtsp://admin:p@s/s@cam/live?user=a&password=b")
    'rtsp://***@cam/***'
    >>> redact_secrets("mqtt://me:secret@broker/farm")
    'mqtt://***@broker/farm'
    """
    text = _CREDENTIALS_PATTERN.sub("***@", text)
    text = _SECRET_OPTION_PATTERN.sub(r"\1***", text)
    return _URL_PATH_PATTERN.sub(r"\1***", text)


def start_logging() -> None:
    """Send the log to standard error, with timestamps."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    LOG.setLevel(logging.INFO)


class Health:
    """The status of one component, such as a camera, a link or a disk. Only changes are logged."""

    def __init__(self, component: object) -> None:
        self.component_name = redact_secrets(str(component))
        self.problem: str | None = None
        self._has_succeeded = False

    def record_failure(self, cause: object) -> None:
        """Record a failure. `cause` is an exception or a message."""
        message = str(getattr(cause, "strerror", None) or cause)
        problem = redact_secrets(message or type(cause).__name__)
        if problem != self.problem:
            LOG.warning("%s: %s", self.component_name, problem)
        self.problem = problem

    def record_success(self, announce: bool = False) -> None:
        """Record a success. With `announce`, the first one is logged too."""
        if self.problem or (announce and not self._has_succeeded):
            LOG.info("%s: working", self.component_name)
        self.problem = None
        self._has_succeeded = True
