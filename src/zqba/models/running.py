"""The user's say in how models run."""

from dataclasses import dataclass

from zqba.defaults import Precision, require_choice, require_positive


@dataclass(frozen=True)
class Running:
    device: str | None = None
    batch_size: int | None = None
    precision: Precision = "auto"  # Only surrogates take notice.

    def __post_init__(self) -> None:
        require_positive("--batch-size", self.batch_size)
        require_choice("--precision", self.precision, Precision)
        if self.batch_size is not None:  # It may be one of NumPy's integers.
            object.__setattr__(self, "batch_size", int(self.batch_size))
