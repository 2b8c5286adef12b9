from .app.api.attacker import Attacker as Attacker
from .app.api.bank import bank as bank
from .app.api.check import Check as Check
from .app.api.check import check as check
from .app.api.demo import demo as demo
from .app.api.evaluate import evaluate as evaluate
from .app.api.perturb import perturb as perturb
from .app.api.report import report as report
from .app.api.reproduce import reproduce as reproduce
from .app.api.train import train as train
from .attacks.banks.bank import Bank as Bank
from .attacks.banks.storage import load_bank as load_bank
from .attacks.banks.storage import save_bank as save_bank
from .core.errors import InputError as InputError
from .core.errors import SetupWarning as SetupWarning
from .evaluation.perturbing import Perturbed as Perturbed
from .evaluation.reports.run_folder import load_run as load_run
from .evaluation.results import Result as Result
from .evaluation.results.by_label import LabelResult as LabelResult
from .evaluation.results.comparison import Comparison as Comparison
from .evaluation.results.run import Run as Run
from .evaluation.results.worst_case import WorstCase as WorstCase
from .models.checkpoints import Checkpoint as Checkpoint
from .models.model import Model as Model
from .models.preprocessing import Preprocessing as Preprocessing
from .models.surrogates.fit import SurrogateFit as SurrogateFit

__version__: str
