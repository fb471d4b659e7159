"""Signing in, users and teams."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from shunter.api import users
from shunter.api.actions import record
from shunter.api.context import Server, Viewer, WholeAdmin
from shunter.api.errors import Conflict
from shunter.api.models import PAGE, AfterName, Body, Limit, Name, Page, Token, page_of
from shunter.api.tokens import USER
from shunter.api.users import MAX_PASSWORD, MIN_PASSWORD, Role, User
from shunter.scheduler import teams

router = APIRouter()
Password = Annotated[str, Field(min_length=MIN_PASSWORD, max_length=MAX_PASSWORD)]
Teams = Annotated[list[Name], Field(max_length=1000, description="An empty list sets no limit.")]


class Credentials(Body):
    username: Name
    password: str = Field(max_length=MAX_PASSWORD)


class NewPassword(Body):
    current: str = Field(max_length=MAX_PASSWORD)
    new: Password


class NewUser(Body):
    name: Name
    password: Password
    role: Role
    teams: Teams = Field(default_factory=list)


class UserChange(Body):
    password: Password | None = None
    role: Role | None = None
    teams: Teams | None = None


class UserInfo(BaseModel):
    name: str
    role: Role
    teams: list[str]


class Team(BaseModel):
    name: str


def _info(user: User) -> UserInfo:
    return UserInfo(**user.describe())


@router.post("/token", tags=["sign-in"])
def sign_in(context: Server, request: Request, body: Credentials) -> Token:
    """Send the token as `Authorization: Bearer TOKEN`."""
    token = context.sign_in(request, body.username, body.password)
    return Token(access_token=token, expires_in=context.tokens.life[USER])


@router.get("/me", tags=["sign-in"])
def get_own_user(user: Viewer) -> UserInfo:
    return _info(user)


@router.post("/me/password", tags=["sign-in"], status_code=204)
def change_own_password(context: Server, user: Viewer, request: Request, body: NewPassword) -> None:
    """Ends all the user's tokens."""
    context.sign_in(request, user.name, body.current)
    users.update_user(context.database, user.name, body.new)
    record(user, "changed their password")


@router.get("/users", tags=["users"])
def list_users(context: Server, _: WholeAdmin, after: AfterName = "", limit: Limit = PAGE) -> Page[UserInfo]:
    return page_of([*map(_info, users.list_users(context.database, after, limit + 1))], limit, lambda user: user.name)


@router.post("/users", tags=["users"], status_code=201)
def create_user(context: Server, admin: WholeAdmin, body: NewUser) -> UserInfo:
    user = users.create_user(context.database, body.name, body.password, body.role, body.teams)
    record(admin, "created the user %s", user.describe())
    return _info(user)


@router.patch("/users/{name}", tags=["users"])
def update_user(context: Server, admin: WholeAdmin, name: Name, body: UserChange) -> UserInfo:
    if body.teams or body.role not in (None, "admin"):
        _refuse_own(admin, name)
    user = users.update_user(context.database, name, body.password, body.role, body.teams)
    record(admin, "updated the user %s", user.describe())
    return _info(user)


@router.delete("/users/{name}", tags=["users"], status_code=204)
def delete_user(context: Server, admin: WholeAdmin, name: Name) -> None:
    _refuse_own(admin, name)
    users.delete_user(context.database, name)
    record(admin, "deleted the user %r", name)


def _refuse_own(admin: users.User, name: str) -> None:
    if name == admin.name:
        raise Conflict("you cannot demote or delete yourself, or no admin might be left. Ask another admin.")


@router.get("/teams", tags=["teams"])
def list_teams(context: Server, user: Viewer, after: AfterName = "", limit: Limit = PAGE) -> Page[Team]:
    found = [Team(name=name) for name in teams.list_teams(context.database) if name > after and user.sees(name)]
    return page_of(found[: limit + 1], limit, lambda team: team.name)


@router.put("/teams/{name}", tags=["teams"])
def create_team(context: Server, admin: WholeAdmin, name: Name) -> Team:
    if teams.create_teams(context.database, [name]):
        record(admin, "created the team %r", name)
    return Team(name=name)


@router.delete("/teams/{name}", tags=["teams"], status_code=204)
def delete_team(context: Server, admin: WholeAdmin, name: Name) -> None:
    """Refused while anything needs it."""
    users.check_teams(context.database, [name])
    teams.delete_team(context.database, context.settings, name)
    record(admin, "deleted the team %r", name)
