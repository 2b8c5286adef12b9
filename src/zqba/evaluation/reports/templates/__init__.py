"""Pages that work offline. Whatever is put into one is escaped."""

from collections.abc import Iterable

import jinja2

from zqba.core.storage.privacy import shareable


def render(name: str, paths: Iterable[str] = (), /, **values: object) -> str:
    """Fills a template with `values`. Wherever one mentions any of `paths`, that is made shareable.

    Runs from before 0.4.0 call their targets by the paths that they were given.
    """
    replacements = {path: shareable(path) for path in sorted(paths, key=len, reverse=True)}

    def without_paths(value: object) -> object:
        if type(value) is str:  # Jinja's subclass of `str` holds markup, which is finished.
            for path, replacement in replacements.items():
                value = value.replace(path, replacement)
        return value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        finalize=without_paths,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(name).render(values)
