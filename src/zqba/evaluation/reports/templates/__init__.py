"""Pages that work offline. Whatever is put into one is escaped."""

from collections.abc import Callable, Iterable

import jinja2

from zqba.core.storage.privacy import shareable


def path_remover(paths: Iterable[str]) -> Callable[[str], str]:
    """Returns a function that makes each mention of one of `paths` in a text shareable.

    Runs from before 0.4.0 call their targets by the paths that they were given.
    """
    replacements = {path: shareable(path) for path in sorted(set(paths), key=len, reverse=True)}

    def without_paths(text: str) -> str:
        for path, replacement in replacements.items():
            text = text.replace(path, replacement)
        return text

    return without_paths


def render(name: str, paths: Iterable[str] = (), /, **values: object) -> str:
    """Fills a template with `values`, and makes each mention of one of `paths` shareable."""
    without_paths = path_remover(paths)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        # Jinja's subclass of `str` holds markup, which is finished.
        finalize=lambda value: without_paths(value) if type(value) is str else value,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name).render(values)
