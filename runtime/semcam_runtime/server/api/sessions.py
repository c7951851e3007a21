"""Browser sessions: cookies that are signed with the server's token, expire and can be revoked."""

import hmac
import os
import re
import secrets
import time
from pathlib import Path

SESSION_DURATION_S = 30 * 86400
_COOKIE_PATTERN = re.compile(r"(?P<id>[0-9a-f]{32})\.(?P<issued>\d{1,12})\.[0-9a-f]{64}", re.ASCII)


class SessionManager:
    """Signing in writes nothing, so it works on a full disk. Only revocations are stored."""

    def __init__(self, token: str, revocation_path: Path) -> None:
        self._key = hmac.digest(token.encode(), b"session", "sha256")
        # Cookies ignore ports, so two servers on one machine need two names.
        self.cookie_name = f"semcam-{hmac.digest(token.encode(), b'cookie', 'sha256')[:3].hex()}"
        self._revocation_path = revocation_path
        self._revoked_ids: set[str] = set()
        if revocation_path.exists():
            self._revoked_ids.update(revocation_path.read_text("ascii", errors="replace").split())

    def create_cookie(self) -> str:
        return self._sign(secrets.token_hex(16), str(int(time.time())))

    def is_valid(self, cookie: str) -> bool:
        match = _COOKIE_PATTERN.fullmatch(cookie)
        if match is None or match["id"] in self._revoked_ids:
            return False
        # A cookie that was issued while the clock was far ahead must not last that much longer.
        is_current = abs(time.time() - int(match["issued"])) < SESSION_DURATION_S
        return is_current and hmac.compare_digest(cookie, self._sign(match["id"], match["issued"]))

    def revoke(self, cookie: str) -> None:
        """End a session. If this raises `OSError`, it is revoked only until the next restart."""
        if not self.is_valid(cookie):
            return
        session_id = cookie.partition(".")[0]
        self._revoked_ids.add(session_id)
        with self._revocation_path.open("a", encoding="ascii") as file:
            file.write(f"\n{session_id}")
            file.flush()
            os.fsync(file.fileno())

    def _sign(self, session_id: str, issued: str) -> str:
        message = f"{session_id}.{issued}"
        return f"{message}.{hmac.digest(self._key, message.encode(), 'sha256').hex()}"
