"""Variables and connections. A secret goes in here and comes out only through the Execution API."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from shunter.api.actions import record
from shunter.api.context import Admin, Operator, Server
from shunter.api.errors import Forbidden
from shunter.api.models import PAGE, AfterName, Body, Limit, Name, Page, page_of
from shunter.api.users import User
from shunter.api.vault import Shelf
from shunter.sdk.errors import quote
from shunter.sdk.execution import Connection

router = APIRouter()
Scope = Annotated[Name | None, Query(description="Default: the global scope.")]


class NewVariable(Body):
    value: str
    secret: bool | None = Field(None, description="Default: as it was; for a new one, whether its name sounds secret.")


class NewConnection(Body):
    conn_type: Name
    host: str | None = None
    port: int | None = Field(None, ge=0, le=65535)
    schema_name: str | None = Field(None, alias="schema")
    login: str | None = None
    password: str | None = None
    extra: dict[str, Any] = Field(default_factory=dict)


class _Stored(BaseModel):
    name: str
    team: str | None
    updated_at: float


class VariableInfo(_Stored):
    value: str | None = Field(description="Null for a secret.")
    secret: bool


class ConnectionInfo(_Stored):
    conn_type: str
    host: str | None
    port: int | None
    schema_name: str | None = Field(alias="schema")
    login: str | None
    has_password: bool
    extra_keys: list[str]


def _own(user: User, team: str | None) -> str | None:
    if not user.sees(team):
        asked = f"the team {quote(team)}" if team else "the global scope"
        raise Forbidden(f"you may not use {asked}. Give `team` as one of: {', '.join(user.teams or ())}.")
    return team


def _page(shelf: Shelf, user: User, after: str, limit: int) -> Page[dict[str, Any]]:
    team, _, name = after.partition("/")
    entries = [shelf.describe(entry) for entry in shelf.page(user.teams, (team, name), limit + 1)]
    return page_of(entries, limit, lambda entry: f"{entry['team'] or ''}/{entry['name']}")


@router.get("/variables", tags=["variables"], response_model=Page[VariableInfo])
def list_variables(context: Server, user: Operator, after: AfterName = "", limit: Limit = PAGE) -> object:
    return vars(_page(context.variables, user, after, limit))


@router.get("/variables/{name}", tags=["variables"], response_model=VariableInfo)
def get_variable(context: Server, user: Operator, name: Name, team: Scope = None) -> object:
    return context.variables.describe(context.variables.get(_own(user, team), name))


@router.put("/variables/{name}", tags=["variables"], response_model=VariableInfo)
def set_variable(context: Server, user: Operator, name: Name, body: NewVariable, team: Scope = None) -> object:
    entry = context.variables.set(_own(user, team), name, body.value, body.secret)
    record(user, "set the variable %r (team %s)", name, team)
    return context.variables.describe(entry)


@router.delete("/variables/{name}", tags=["variables"], status_code=204)
def delete_variable(context: Server, user: Operator, name: Name, team: Scope = None) -> None:
    context.variables.delete(_own(user, team), name)
    record(user, "deleted the variable %r (team %s)", name, team)


@router.get("/connections", tags=["connections"], response_model=Page[ConnectionInfo])
def list_connections(context: Server, user: Admin, after: AfterName = "", limit: Limit = PAGE) -> object:
    return vars(_page(context.connections, user, after, limit))


@router.get("/connections/{name}", tags=["connections"], response_model=ConnectionInfo)
def get_connection(context: Server, user: Admin, name: Name, team: Scope = None) -> object:
    return context.connections.describe(context.connections.get(_own(user, team), name))


@router.put("/connections/{name}", tags=["connections"], response_model=ConnectionInfo)
def set_connection(context: Server, user: Admin, name: Name, body: NewConnection, team: Scope = None) -> object:
    """Replaces all of it, the password included."""
    fields = {"schema" if key == "schema_name" else key: value for key, value in body}
    entry = context.connections.set(_own(user, team), name, Connection(**fields))
    record(user, "set the connection %r (team %s)", name, team)
    return context.connections.describe(entry)


@router.delete("/connections/{name}", tags=["connections"], status_code=204)
def delete_connection(context: Server, user: Admin, name: Name, team: Scope = None) -> None:
    context.connections.delete(_own(user, team), name)
    record(user, "deleted the connection %r (team %s)", name, team)
