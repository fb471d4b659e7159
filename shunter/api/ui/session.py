"""A browser's sign-in, which is a token in a cookie, and the proof that a form came from our own page."""

import hmac
from typing import Annotated

from fastapi import Depends, Form, Request, Response

from shunter.api.context import Server, require
from shunter.api.errors import Forbidden
from shunter.api.users import User

COOKIE = "shunter_session"


def set_cookie(request: Request, response: Response, value: str, life: float | None = None) -> None:
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, value, int(life) if life else None, secure=secure, httponly=True, samesite="lax")


def _visitor(context: Server, request: Request) -> User:
    user = request.state.user = context.user_of(request.cookies.get(COOKIE))
    return user


Visitor = Annotated[User, Depends(_visitor)]


def _operator(user: Visitor) -> User:
    return require(user, "operator")


Operator = Annotated[User, Depends(_operator)]


async def check_form(context: Server, request: Request, form_key: Annotated[str, Form()] = "") -> None:
    cookie = request.cookies.get(COOKIE)
    # A page on another port of this host can set our cookie, so the browser's own word is needed too.
    from_here = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (
        cookie
        and from_here
        and hmac.compare_digest(context.tokens.form_key(cookie).encode(), form_key.encode(errors="replace"))
    ):
        raise Forbidden("this form is out of date, or came from another site. Load its page again, and retry.")
