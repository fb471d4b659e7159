"""Plugins whose routes are at fault. A good one's roles are tested in test_access.py."""

HEAD = """
from collections.abc import Callable
from contextlib import asynccontextmanager
from fastapi import APIRouter, Depends, FastAPI, Response
from shunter.plugins import hookimpl

@asynccontextmanager
async def fails(app):
    raise RuntimeError("it cannot start")
    yield

router = APIRouter()

@hookimpl
def api_routers():
    return [router]
"""
PLUGINS = {
    "good": "router.get('/good')(lambda: 'good')",
    "raises": "router.get('/raises')(lambda: 1 / 0)",
    "no_start": "router = APIRouter(lifespan=fails)",
    "no_need": "router.get('/need', dependencies=[Depends(lambda: 1 / 0, scope='lifespan')])(lambda: None)",
    "no_router": "router = 'text'",
    "no_schema": "router.get('/no-schema', response_model=Callable)(lambda: None)",
    "plain": "router.add_route('/plain', lambda request: Response('open'))",
    "mount": "app = FastAPI(); app.get('/')(lambda: 'open'); router.mount('/mount', app)",
    "nested": "inner = APIRouter(); inner.add_route('/nested', lambda _: Response()); router.include_router(inner)",
}


def test_faulty_plugins_are_reported_open_nothing_and_stop_nothing(site, start_api):
    (site.home / "plugins").mkdir()
    for name, line in PLUGINS.items():
        (site.home / "plugins" / f"{name}.py").write_text(HEAD + line)
    api = start_api()
    for path in ("plain", "mount/", "nested"):
        assert api.client().get(f"/plugins/{path}").status_code == 404
    assert api.rest().get("/plugins/raises").json() == {"detail": "the server failed. Its log says why."}
    assert api.rest().get("/plugins/good").json() == "good"
    described = {path for path in api.rest().get("/openapi.json").json()["paths"] if path.startswith("/plugins")}
    assert described == {"/plugins/good", "/plugins/raises"}
    log = api.server.stderr()
    assert log.count("are left out") == 6 and "it cannot start" in log and "ZeroDivisionError" in log
