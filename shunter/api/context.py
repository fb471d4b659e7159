"""What a route is handed: the installation, and the user, with the role that the route needs."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from shunter.api.errors import Forbidden, NotSignedIn
from shunter.api.throttle import Throttle
from shunter.api.tokens import USER, Tokens
from shunter.api.users import Role, User, check_password, find_user
from shunter.api.vault import Connections, Variables
from shunter.scheduler.installation import Installation


class Context:
    def __init__(self, installation: Installation) -> None:
        self.installation = installation
        self.settings, self.database = installation.settings, installation.database
        self.tokens = Tokens(self.settings)
        self.variables = Variables(self.settings, self.database)
        self.connections = Connections(self.settings, self.database)
        self._throttle = Throttle()

    def sign_in(self, request: Request, name: str, password: str) -> str:
        """Returns a token."""
        address = request.client.host if request.client else ""
        self._throttle.admit(address, name)
        if not (user := check_password(self.database, name, password)):
            raise NotSignedIn("the name or the password is wrong.")
        self._throttle.forgive(address, name)
        return self.tokens.issue(USER, sub=user.name, stamp=user.stamp)

    def user_of(self, token: str | None) -> User:
        """Read afresh, so that a change of role or teams holds at once."""
        claims = self.tokens.read(USER, token)
        user = find_user(self.database, claims["sub"])
        if user is None or user.stamp != claims["stamp"]:
            raise NotSignedIn("the token was withdrawn. Sign in again.")
        return user


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _bearer(given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]) -> str:
    return given.credentials if given else ""


Server = Annotated[Context, Depends(_context)]
BearerToken = Annotated[str, Depends(_bearer)]


def require(user: User, role: Role, of_all_teams: bool = False) -> User:
    if not user.may(role):
        raise Forbidden(f"this needs the role {role}, and yours is {user.role}. Ask an admin.")
    if of_all_teams and user.teams is not None:
        raise Forbidden("this needs a user who is not limited to teams. Ask an admin.")
    return user


def _with(role: Role, of_all_teams: bool = False) -> Callable[..., User]:
    """By token alone. A browser attaches none by itself, so no other site can make it call these routes."""

    def user(context: Server, token: BearerToken) -> User:
        return require(context.user_of(token), role, of_all_teams)

    return user


Viewer = Annotated[User, Depends(_with("viewer"))]
Operator = Annotated[User, Depends(_with("operator"))]
Admin = Annotated[User, Depends(_with("admin"))]
WholeAdmin = Annotated[User, Depends(_with("admin", of_all_teams=True))]
