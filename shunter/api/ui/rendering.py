"""Templates, in which every value is escaped."""

import json
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup
from pygments import highlight  # type: ignore[import-untyped]
from pygments.formatters.html import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers.python import PythonLexer  # type: ignore[import-untyped]
from pygments.lexers.special import TextLexer  # type: ignore[import-untyped]

from shunter.api.ui.session import COOKIE
from shunter.scheduler.operations.wording import span

_COLOURED = 50_000
_TITLES = {400: "That did not work", 403: "Not allowed", 404: "Not found", 409: "Not just now", 503: "Out of reach"}


def _relative(moment: float) -> str:
    seconds = time.time() - moment
    return f"{span(seconds).split()[0]} ago" if seconds > -1 else f"in {span(-seconds)}"


def _duration(seconds: float) -> str:
    return f"{max(0, seconds) * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s" if seconds < 10 else span(seconds)


def _query(**values: object) -> str:
    return "?" + urlencode({name: value for name, value in values.items() if value not in (None, "")})


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("shunter.api.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"query": _query, "now": time.time}
_templates.filters |= {
    "relative": _relative,
    "duration": _duration,
    "utc": lambda moment: f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC",
    "segment": lambda name: quote(name, safe=""),
    "json": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    "sentence": lambda text: text[:1].upper() + text[1:],
}


def render(request: Request, template: str, status: int = 200, cookie: str | None = None, **values: Any) -> Response:
    page = _templates.get_template(f"{template}.html").render(
        user=getattr(request.state, "user", None),
        path=request.url.path,
        form_key=request.app.state.context.tokens.form_key(cookie or request.cookies.get(COOKIE, "")),
        **values,
    )
    return HTMLResponse(page.encode(errors="backslashreplace"), status)


def coloured_lines(source: str) -> list[Markup]:
    """Pygments escapes the text. It takes too long over a very large file, which stays plain."""
    lexer = PythonLexer if len(source) <= _COLOURED else TextLexer
    return [*map(Markup, highlight(source, lexer(stripnl=False), HtmlFormatter(nowrap=True)).split("\n")[:-1])]


def go_to(path: str) -> Response:
    return RedirectResponse(path, 303)


def refusal(request: Request, status: int, detail: str) -> Response:
    if status == 401:
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
        return go_to(f"/sign-in{_query(next=wanted)}" if wanted != "/" else "/sign-in")
    return render(request, "refusal", status, title=_TITLES.get(status, _TITLES[400]), detail=detail)
