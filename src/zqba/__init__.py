"""How much accuracy does an image classifier lose to changes made without ever querying it?"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zqba.banks.bank import Bank as Bank
    from zqba.banks.storage import load_bank as load_bank
    from zqba.banks.storage import save_bank as save_bank
    from zqba.errors import InputError as InputError
    from zqba.errors import SetupWarning as SetupWarning
    from zqba.models.checkpoints import Checkpoint as Checkpoint
    from zqba.models.model import Model as Model
    from zqba.models.preprocessing import Preprocessing as Preprocessing
    from zqba.paper.reproduce import reproduce as reproduce
    from zqba.reports.run_folder import load_run as load_run
    from zqba.results import Result as Result
    from zqba.results.comparison import Comparison as Comparison
    from zqba.results.perturbed import Perturbed as Perturbed
    from zqba.results.run import Run as Run
    from zqba.results.surrogate_fit import SurrogateFit as SurrogateFit
    from zqba.results.worst_case import WorstCase as WorstCase
    from zqba.verbs.bank import bank as bank
    from zqba.verbs.check import Check as Check
    from zqba.verbs.check import check as check
    from zqba.verbs.demo import demo as demo
    from zqba.verbs.evaluate import evaluate as evaluate
    from zqba.verbs.perturb import perturb as perturb
    from zqba.verbs.report import report as report
    from zqba.verbs.train import train as train

__version__ = "0.4.0"

# Imported on first use, so that `zqba --help` does not wait for torch.
_MODULES = {
    "Bank": "banks.bank",
    "load_bank": "banks.storage",
    "save_bank": "banks.storage",
    "InputError": "errors",
    "Model": "models.model",
    "Preprocessing": "models.preprocessing",
    "Result": "results",
    "Run": "results.run",
    "WorstCase": "results.worst_case",
    "SurrogateFit": "results.surrogate_fit",
    "Comparison": "results.comparison",
    "load_run": "reports.run_folder",
    "report": "verbs.report",
    "bank": "verbs.bank",
    "Check": "verbs.check",
    "check": "verbs.check",
    "SetupWarning": "errors",
    "demo": "verbs.demo",
    "evaluate": "verbs.evaluate",
    "Perturbed": "results.perturbed",
    "perturb": "verbs.perturb",
    "Checkpoint": "models.checkpoints",
    "train": "verbs.train",
    "reproduce": "paper.reproduce",
}


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]


if not TYPE_CHECKING:  # Hidden from type checkers, which would then accept any name.
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'zqba' has no attribute {name!r}")
        return getattr(importlib.import_module(f"zqba.{_MODULES[name]}"), name)
