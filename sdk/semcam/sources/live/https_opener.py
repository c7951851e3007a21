"""Fetches the playlists and segments of HLS over HTTPS.

FFmpeg applies its TLS options to the first playlist only. It fetches the rest with its defaults,
which trust no private certificate and, in PyAV's wheels on Debian, no public one either.
"""

import http.client
import io
import urllib.request
from urllib.parse import unquote, urlsplit

from semcam.sources.live import tls
from semcam.sources.live.camera import TlsConfig

_TIMEOUT_S = 10
_MAX_SEGMENT_BYTES = 128 << 20


class HttpsOpener:
    """Requests URLs with one camera's login, cookies and trusted certificates."""

    def __init__(self, url: str, tls_config: TlsConfig) -> None:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        self._url = parts._replace(netloc=host).geturl()
        passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        if parts.username:
            password = unquote(parts.password or "")
            passwords.add_password(None, f"https://{host}/", unquote(parts.username), password)
        self._opener = urllib.request.OpenerDirector()
        # A playlist must not be able to name a local file, so only HTTPS has a handler.
        for handler in (
            urllib.request.HTTPSHandler(context=tls.create_context(tls_config)),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPBasicAuthHandler(passwords),
            urllib.request.HTTPDigestAuthHandler(passwords),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def resolve_url(self) -> str:
        """Return the playlist's URL after redirects, to which its entries are relative."""
        return self._fetch(self._url, headers={})[0]

    def open_url(self, url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        """Return the content of a URL. This is an `io_open` callback for `av.open`."""
        headers = {}
        if "end_offset" in options:
            headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
        return io.BytesIO(self._fetch(url, headers)[1])

    def _fetch(self, url: str, headers: dict[str, str]) -> tuple[str, bytes]:
        request = urllib.request.Request(url, headers=headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_S) as response:
                content = response.read(_MAX_SEGMENT_BYTES + 1)
        except http.client.HTTPException as error:
            # The message of this error can quote the URL, and so a secret.
            raise OSError(f"the HTTP request failed: {type(error).__name__}") from None
        if len(content) > _MAX_SEGMENT_BYTES:
            raise OSError(f"an HLS segment is larger than {_MAX_SEGMENT_BYTES >> 20} MiB")
        return response.url, content
