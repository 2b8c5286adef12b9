"""Pages that work offline. Whatever is put into one is escaped."""

from collections.abc import Iterable

import jinja2
from markupsafe import escape

from zqba.core.storage.privacy import shareable


def render(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name).render(values)


def without_paths(page: str, targets: Iterable[str]) -> str:
    """Runs from before 0.4.0 call their targets by the paths that they were given."""
    for name in sorted(set(targets), key=len, reverse=True):
        page = page.replace(escape(name), escape(shareable(name)))
    return page
