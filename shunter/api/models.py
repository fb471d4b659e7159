"""What requests and answers have in common: names, numbers and pages."""

from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field

from shunter.sdk.task import MAX_NAME_LENGTH

MAX_NUMBER = 2**31 - 1
_NO_CONTROLS = r"^[^\x00-\x1f]*$"

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=_NO_CONTROLS)]
Number = Annotated[int, Field(ge=0, le=MAX_NUMBER)]
Id = Annotated[int, Path(ge=0, le=MAX_NUMBER)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
_AFTER = "The `next` of the page before."
AfterName = Annotated[str, Query(max_length=1024, pattern=_NO_CONTROLS, description=_AFTER)]
AfterNumber = Annotated[int | None, Query(ge=0, le=MAX_NUMBER, description=_AFTER)]
PAGE = 100


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Problem(BaseModel):
    detail: str


class Token(BaseModel):
    access_token: str
    expires_in: float


class Page[T](BaseModel):
    items: Sequence[T]
    next: str | None = Field(description="Give it as `after` for the next page. It is null on the last one.")


def page_of[T](items: Sequence[T], limit: int, key: Callable[[T], object]) -> Page[T]:
    """From up to `limit + 1` items. A page follows a key, not a count, so the last costs as little as the first."""
    return Page.model_construct(items=items[:limit], next=str(key(items[limit - 1])) if len(items) > limit else None)


def slice_of[T](items: Sequence[T], after: int | None, limit: int) -> Page[T]:
    """For a list that is read whole anyway."""
    start = after or 0
    return page_of(items[start : start + limit + 1], limit, lambda _: start + limit)
