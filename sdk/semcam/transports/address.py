"""Parses the URLs of transports."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from semcam.errors import InputError
from semcam.system.health import redact_secrets

DEFAULT_PORT = 8470
_DEFAULT_PORTS = {"udp": DEFAULT_PORT, "mqtt": 1883, "mqtts": 8883, "serial": 0}
_OPTION_NAMES = {
    "udp": [],
    "mqtt": ["client_id"],
    "mqtts": ["ca", "cert", "key", "client_id"],
    "serial": ["baud"],
}
# The match extends to the last @, since passwords are typed with #, / and @ in them.
_CREDENTIALS = re.compile(r"(?<=://)(?!\[)([^:/]*)(?::(.*))?@", re.DOTALL)
_LEADING_PORT = re.compile(r"([0-9]{1,5})[/?]")
_MAX_PORT = 65535
_SERVICE_PORTS = {80, 81, 88, 322, 443, 554, 1883, 1935, 8000, 8080, 8443, DEFAULT_PORT, 8554, 8883}
_AMBIGUOUS_URL = (
    "the end of the URL's credentials is ambiguous: write an @ after the host as %40, "
    "and a / or ? in a password as %2F or %3F"
)


def get_ip_version(host: str) -> int | None:
    """Return 4 or 6 for an IP address, and None for a host name."""
    try:
        return ipaddress.ip_address(host).version
    except ValueError:
        return None


def find_credentials(url: str) -> re.Match[str] | None:
    """Return a match of a URL's user and password, or None if it has no credentials.

    Raises:
        InputError: The URL has two plausible hosts, and the wrong one would get the credentials.

    >>> find_credentials("rtsp://admin:2024/x@camera/live").groups()
    ('admin', '2024/x')
    """
    match = _CREDENTIALS.search(url)
    if match is None:
        return None
    user = match[1]
    password = match[2] or ""
    # `a:2024/x@b` is either a user and a password, or a host, a port and a path.
    port = _LEADING_PORT.match(password)
    if port and int(port[1]) <= _MAX_PORT:
        has_query = re.search(r"\?\w+=", password)
        if has_query or get_ip_version(user) or user == "localhost":
            return None
        if "." in user or int(port[1]) in _SERVICE_PORTS:
            raise InputError(_AMBIGUOUS_URL)
    if re.search("@.*/", match[0], re.DOTALL):
        raise InputError(_AMBIGUOUS_URL)
    return match


@dataclass(frozen=True)
class Address:
    """A parsed transport URL. Its string form omits the credentials.

    >>> address = Address.parse("mqtts://cam:p#ss@broker/farm")
    >>> str(address), address.password
    ('mqtts://broker:8883/farm', 'p#ss')
    """

    scheme: str
    host: str
    port: int
    path: str = ""
    options: dict[str, str] = field(default_factory=dict)
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "Address":
        url = url.strip()
        safe_url = redact_secrets(url)
        is_serial = url.lower().startswith("serial")
        user = None
        password = None
        if not is_serial:
            url, user, password = _split_credentials(url)
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise InputError(f"{safe_url} has no valid host and port") from None
        if parts.scheme not in _DEFAULT_PORTS:
            raise InputError(f"{safe_url} must start with udp://, mqtt://, mqtts:// or serial://")
        options = _parse_options(parts.scheme, parts.query)
        if is_serial:
            host = ""
            path = unquote(parts.netloc + parts.path)
            if not path:
                raise InputError(f"{safe_url} names no device")
        else:
            host = parts.hostname or ""
            path = unquote(parts.path)
            if not host:
                raise InputError(f"{safe_url} names no host")
        return cls(
            scheme=parts.scheme,
            host=host,
            port=_DEFAULT_PORTS[parts.scheme] if port is None else port,
            path=path,
            options=options,
            user=user,
            password=password or os.environ.get("SEMCAM_MQTT_PASSWORD"),
        )

    @property
    def topic_prefix(self) -> str:
        """The prefix of all MQTT topics."""
        return self.path.strip("/") or "semcam"

    def __str__(self) -> str:
        if not self.host:
            return f"{self.scheme}://{self.path}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"


def _split_credentials(url: str) -> tuple[str, str | None, str | None]:
    """Return the URL without its credentials, the user and the password."""
    match = find_credentials(url)
    if match is None:
        if "@" in url:
            raise InputError(_AMBIGUOUS_URL)
        return url, None, None
    password = unquote(match[2]) if match[2] else None
    return url.replace(match[0], "", 1), unquote(match[1]), password


def _parse_options(scheme: str, query: str) -> dict[str, str]:
    options = dict(parse_qsl(query, keep_blank_values=True))
    if unknown_names := options.keys() - _OPTION_NAMES[scheme]:
        known_names = ", ".join(_OPTION_NAMES[scheme]) or "none"
        raise InputError(f"{scheme} has no option {min(unknown_names)}; it has {known_names}")
    return options
