"""The `zqba` command."""

from zqba.cli.commands import app

__all__ = ["app"]
