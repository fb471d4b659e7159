"""Plugins' routes. Each needs a sign-in, and a plugin's fault leaves the rest of the server as it was."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.types import Lifespan

from shunter.api.context import Viewer, require
from shunter.broker_config.settings import Settings
from shunter.plugins import Plugins, plugins_folder

logger = logging.getLogger("shunter.api")


def add_plugin_routes(app: FastAPI, settings: Settings) -> None:
    for routers in Plugins(plugins_folder(settings)).call("api_routers"):
        for router in routers if isinstance(routers, Sequence) else [routers]:
            try:
                _check(router)
                router.lifespan_context = _forgiving(router.lifespan_context)
                app.include_router(router, prefix="/plugins", tags=["plugins"], dependencies=[Depends(_may_use)])
            except Exception:
                logger.exception("a plugin's routes cannot be served, and are left out")


def _may_use(request: Request, user: Viewer) -> None:
    """Nothing says that a plugin keeps teams apart."""
    require(user, "viewer" if request.method in ("GET", "HEAD") else "operator", of_all_teams=True)


def _check(router: object) -> None:
    if not isinstance(router, APIRouter):
        raise TypeError(f"expected a fastapi.APIRouter, found {type(router).__name__}.")
    for route in iter_route_contexts(router.routes):
        # FastAPI applies no dependency to a mount or a plain route, so anyone could call it.
        if not isinstance(route.original_route, APIRoute):
            raise TypeError(f"expected only routes such as those of `router.get`, found {route.original_route!r}.")
        # FastAPI starts these with the whole application, which their failure would stop.
        if _needs_lifespan(route.dependant):
            raise TypeError(f"{route.path} has a dependency of the scope 'lifespan'. Give its router a lifespan.")
    # One route that cannot be described would cost everyone the OpenAPI document.
    trial = FastAPI()
    trial.include_router(router, prefix="/plugins")
    trial.openapi()


def _needs_lifespan(dependant: Dependant) -> bool:
    return dependant.scope == "lifespan" or any(map(_needs_lifespan, dependant.dependencies))


def _forgiving(lifespan: Lifespan[Any]) -> Lifespan[Any]:
    @asynccontextmanager
    async def forgiving(app: FastAPI) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            try:
                state = await stack.enter_async_context(lifespan(app))
            except Exception, SystemExit:
                state = None
                logger.exception("a plugin's routes failed to start")
            yield state

    return forgiving
