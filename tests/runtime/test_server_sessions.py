"""Browser session cookies."""

import time

from semcam_runtime.server.api.sessions import SessionManager


def test_session_after_expiry_or_token_change_is_invalid(tmp_path, monkeypatch):
    sessions = SessionManager("a" * 32, tmp_path / "revoked")
    cookie = sessions.create_cookie()
    assert not SessionManager("b" * 32, tmp_path / "revoked").is_valid(cookie)
    now_s = time.time()
    for days, expected in (29, True), (31, False):
        monkeypatch.setattr(time, "time", lambda days=days: now_s + days * 86400)
        assert sessions.is_valid(cookie) == expected
