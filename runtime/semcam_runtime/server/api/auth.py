"""Authorization and request limits. A request is refused unless a rule here allows it."""

import base64
import contextlib
import hmac
import re
from collections.abc import Callable
from importlib.resources import files

from fastapi import APIRouter
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from semcam_runtime.server.api.sessions import SESSION_DURATION_S, SessionManager

router = APIRouter(tags=["session"])

MAX_BODY_BYTES = 1 << 20
_PUBLIC_PATHS = {"/healthz", "/viewer/style.css", "/viewer/icon.svg"}
_GATEWAY_PATHS = {"/api/packets", "/api/packets/"}
_IMAGE_PATH_PATTERN = re.compile(r"/api/cameras/([^/]+)/(?:stream\.mjpg|snapshot\.jpg)")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@router.delete("/api/session", status_code=204)
def sign_out(request: Request, response: Response) -> None:
    """Revoke this browser's session cookie, and end the streams that it opened."""
    sessions: SessionManager = request.app.state.sessions
    sessions.revoke(request.cookies.get(sessions.cookie_name, ""))
    response.delete_cookie(sessions.cookie_name, httponly=True)


class AuthMiddleware:
    """Sets `request.state.is_authorized`, which lets a stream check its credentials again."""

    def __init__(
        self,
        app: ASGIApp,
        token: str,
        gateway_token: str,
        get_camera_token: Callable[[str], str | None],
        sessions: SessionManager,
    ) -> None:
        self._app = app
        self._token = token
        self._gateway_token = gateway_token
        self._get_camera_token = get_camera_token
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body_bytes = 0

        async def receive_with_limit() -> Message:
            nonlocal body_bytes
            message = await receive()
            body_bytes += len(message.get("body", b""))
            if body_bytes > MAX_BODY_BYTES:
                raise HTTPException(413, f"a request has at most {MAX_BODY_BYTES:,} bytes")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        request = Request(scope)
        request.state.is_authorized = lambda: self._is_authorized(request)
        handler = self._get_early_response(request) or self._app
        await handler(scope, receive_with_limit, send_with_headers)

    def _get_early_response(self, request: Request) -> Response | None:
        """Return the response to a sign-in or to an unauthorized request."""
        is_viewer = request.scope["path"] == "/"
        query_token = request.query_params.get("token", "").strip()
        if is_viewer and _is_same_token(query_token, self._token):
            response = RedirectResponse("./", 303)
            response.set_cookie(
                self._sessions.cookie_name,
                self._sessions.create_cookie(),
                max_age=SESSION_DURATION_S,
                httponly=True,
                secure=request.scope["scheme"] == "https",
            )
            return response
        if self._is_authorized(request):
            return None
        if is_viewer:
            page = (files("semcam_runtime.server") / "viewer/login.html").read_text("utf-8")
            return HTMLResponse(page.replace(" hidden>", ">") if query_token else page, 401)
        return JSONResponse({"detail": "this needs a token"}, 401, {"WWW-Authenticate": "Bearer"})

    def _is_authorized(self, request: Request) -> bool:
        path = request.scope["path"]
        if path in _PUBLIC_PATHS:
            return True
        # Another site's page can make the browser send a cookie, but not this header.
        is_same_origin = request.method == "GET" or "x-requested-with" in request.headers
        cookie = request.cookies.get(self._sessions.cookie_name, "")
        if is_same_origin and self._sessions.is_valid(cookie):
            return True
        accepted_tokens: list[str | None] = [self._token]
        if match := _IMAGE_PATH_PATTERN.fullmatch(path):
            accepted_tokens.append(self._get_camera_token(match[1]))
        elif path in _GATEWAY_PATHS:
            accepted_tokens.append(self._gateway_token)
        return any(
            _is_same_token(candidate, token)
            for candidate in _list_request_tokens(request)
            for token in accepted_tokens
        )


def _list_request_tokens(request: Request) -> list[str]:
    """Return the query's token, and the bearer token or a gateway's Basic password."""
    tokens = [request.query_params.get("token", "")]
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        tokens.append(credentials)
    # Browsers resend Basic credentials on other sites' requests, so only gateways may use them.
    elif scheme.lower() == "basic" and request.scope["path"] in _GATEWAY_PATHS:
        with contextlib.suppress(ValueError):
            tokens.append(base64.b64decode(credentials).decode().partition(":")[2])
    return [token.strip() for token in tokens]


def _is_same_token(candidate: str, token: str | None) -> bool:
    if token is None:
        return False
    return hmac.compare_digest(candidate.encode(errors="replace"), token.encode())
