"""Recognising the surrogates that a model was hardened against, which would flatter it."""

from collections.abc import Mapping, Sequence
from typing import Any

from zqba.core.storage.privacy import shareable
from zqba.models.identity import Identity
from zqba.models.runner import Runner


def seen_record(surrogate: Runner) -> dict[str, Any]:
    source = surrogate.model.source
    return surrogate.record() | {"source": source and shareable(source)}


def was_seen(surrogate: Runner, records: Sequence[Mapping[str, Any]]) -> bool:
    """Goes by the name too, since a transformer's weights change with the size of its input."""
    source = seen_record(surrogate)["source"]
    return any(
        surrogate.identity.matches(Identity.from_record(record))
        or (source is not None and source.startswith("timm:") and source == record["source"])
        for record in records
    )
