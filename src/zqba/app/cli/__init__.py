"""The `zqba` command."""

from zqba.app.cli.commands import app

__all__ = ["app"]
