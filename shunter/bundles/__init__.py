"""Where Dag files come from."""

from shunter.bundles.base import Bundle, LocalBundle
from shunter.bundles.config import load_bundles
from shunter.bundles.git import GitBundle

__all__ = ["Bundle", "GitBundle", "LocalBundle", "load_bundles"]
