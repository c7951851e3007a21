"""Verification of a camera's TLS certificate."""

import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

from semcam.errors import InputError
from semcam.sources.live.camera import TlsConfig

_DEFAULT_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}
_HANDSHAKE_TIMEOUT_S = 5


class _HostnameContext(ssl.SSLContext):
    """Verifies a certificate against `hostname`, if that is set, whichever host is connected to."""

    hostname: str | None = None

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        if self.hostname:
            options["server_hostname"] = self.hostname
        return super().wrap_socket(*arguments, **options)


def create_context(config: TlsConfig) -> ssl.SSLContext:
    """Return a client context that verifies what FFmpeg verifies with the same `config`."""
    context = _HostnameContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname = config.hostname
    if not config.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif config.ca_file is None:
        context.load_default_certs()
    else:
        context.load_verify_locations(config.ca_file)
    return context


def check_config(config: TlsConfig) -> None:
    """Raise `InputError` if `config.ca_file` holds no certificate."""
    if config.ca_file is None:
        return
    try:
        create_context(config)
    except OSError as error:
        message = f"--camera-ca {config.ca_file} is not a PEM certificate: {error.strerror}"
        raise InputError(message) from None


def build_ffmpeg_options(config: TlsConfig) -> dict[str, str]:
    """Return FFmpeg's options, whose defaults depend on its version and its build."""
    if not config.verify:
        return {"tls_verify": "0"}
    options = {"tls_verify": "1"}
    # The GnuTLS in PyAV's wheels looks for the system's certificates only where Red Hat has them.
    if ca_file := config.ca_file or ssl.get_default_verify_paths().cafile:
        options["ca_file"] = str(ca_file)
    if config.hostname:
        options["verifyhost"] = config.hostname
    return options


def find_certificate_error(url: str, config: TlsConfig) -> str | None:
    """Return why the certificate is rejected, if it is. FFmpeg reports only an I/O error."""
    parts = urlsplit(url)
    if not (config.verify and parts.scheme in _DEFAULT_PORTS and parts.hostname):
        return None
    address = (parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme])
    try:
        with socket.create_connection(address, _HANDSHAKE_TIMEOUT_S) as connection:
            create_context(config).wrap_socket(connection, server_hostname=parts.hostname).close()
    except ssl.SSLCertVerificationError as error:
        return (
            f"its TLS certificate is not trusted ({error.verify_message.rstrip('.')}): give the "
            "certificate or its CA with --camera-ca, and the name in it with --camera-hostname"
        )
    except OSError:
        pass  # The failure has another cause, which FFmpeg's error names.
    return None
