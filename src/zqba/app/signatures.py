"""Giving a public function the signature and the documentation of its class of options."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import wraps
from typing import Any, get_args

import numpy as np

from zqba.app.options import declared
from zqba.core.defaults import NEGATED_FLAGS, flag_of
from zqba.core.errors import InputError
from zqba.models.runtime import torch_settings

NUMBER_TYPES = int, float, int | None, float | None


def with_options[**Arguments, Options, Returned](
    options_class: Callable[Arguments, Options],
) -> Callable[[Callable[[Options], Returned]], Callable[Arguments, Returned]]:
    """Lets callers pass the class's fields, to a function that receives them as one object.

    Type checkers and `help` see the fields as the function's own arguments.
    """

    def decorate(function: Callable[[Options], Returned]) -> Callable[Arguments, Returned]:
        parameters = [
            parameter.replace(annotation=parameter.annotation.__origin__)
            for parameter in inspect.signature(options_class).parameters.values()
        ]
        signature = inspect.signature(function).replace(parameters=parameters)

        @wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
            given = signature.bind(*args, **kwargs).arguments
            try:
                with torch_settings():
                    return function(options_from(options_class, given))
            except InputError as error:
                _name_keywords(error, options_class)
                raise

        call.__signature__ = signature  # type: ignore[attr-defined]
        arguments = _describe_arguments(options_class)
        call.__doc__ = (inspect.getdoc(function) or "").replace(
            "Returns:", f"{arguments}\nReturns:"
        )
        return call

    return decorate


def options_from[Options](
    options_class: Callable[..., Options], given: Mapping[str, Any]
) -> Options:
    """Builds the options from a caller's arguments, and refuses text in the place of a number."""
    for field in fields(options_class):  # type: ignore[arg-type]
        text = given.get(field.name)
        if isinstance(text, str) and get_args(field.type)[0] in NUMBER_TYPES:
            raise InputError(f"{field.name} must be a number, not the text {text!r}.")
    # NumPy's scalars overflow where Python's do not, and cannot be stored as JSON.
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
    return options_class(**plain)


def _name_keywords(error: InputError, options_class: Any) -> None:
    """Messages name the command's options, so this adds a note with their keywords."""
    keywords = {flag_of(name): f"{name}=" for name in declared(options_class)} | {"-o": "output="}
    keywords |= {flag: f"{name}=False" for name, flag in NEGATED_FLAGS.items()}
    named = dict.fromkeys(re.findall(r"(?<!\S)--?[a-z-]+", str(error)))
    if pairs := [f"{option} is {keywords[option]}" for option in named if option in keywords]:
        error.add_note(f"In Python, {' and '.join(pairs)}")


def _describe_arguments(options_class: Any) -> str:
    options, text = declared(options_class), "Args:\n"
    for name in inspect.signature(options_class).parameters:
        entry = f"{name}: {options[name].help} {options[name].python}"
        text += textwrap.fill(entry, 96, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n"
    return text
