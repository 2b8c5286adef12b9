"""Turning a class of options into the parameters of a command."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

import typer

from zqba.app.options import Option, declared
from zqba.core.defaults import flag_of

ARGUMENTS = "images", "dataset"
# What `--help` lists apart from a command's own options.
PANELS = {
    "Images": ("data", "labels", "bits", "use_labels", "limit"),
    "Running": ("seed", "batch_size", "device", "precision", "ray", "progress"),
}

Command = Callable[..., None]


def add_options(command: Command, options_class: type, *, needs_output: bool) -> None:
    """Makes typer fill the command's `**options` with the fields of the class."""
    *own, _options = inspect.signature(command).parameters.values()
    options, parameters = declared(options_class), []
    for field in inspect.signature(options_class).parameters.values():
        default = Parameter.empty if field.name == "output" and needs_output else field.default
        parameters.append(_as_parameter(field.replace(default=default), options[field.name]))
    parameters += [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in own]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _as_parameter(field: Parameter, option: Option) -> Parameter:
    panel = next((title for title, names in PANELS.items() if field.name in names), None)
    shown: dict[str, Any] = {"help": option.help, "metavar": option.metavar}
    shown["rich_help_panel"] = "Budget" if option.limit else panel
    # A switch that is off by default needs no `--no-` form.
    switch = [flag_of(field.name)] if field.default is False else []
    if field.name in ARGUMENTS:
        usage = typer.Argument(**shown)
    else:
        usage = typer.Option(*(option.flags or switch), show_default=not option.flags, **shown)
    parsed = option.cli or field.annotation.__origin__
    return field.replace(kind=Parameter.KEYWORD_ONLY, annotation=Annotated[parsed, usage])
