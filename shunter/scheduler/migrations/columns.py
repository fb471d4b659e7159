"""Shorthand for migrations."""

from typing import Any

from sqlalchemy import Column, Integer


def required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def key(*names: str) -> list[Column[Any]]:
    return [Column(name, Integer, primary_key=True, autoincrement=False) for name in names]
