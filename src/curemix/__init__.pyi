from . import datasets as datasets
from .data.files import read_table as read_table
from .data.outcome import outcome as outcome
from .errors import CuremixWarning as CuremixWarning
from .errors import InputError as InputError
from .model import CureModel as CureModel
from .simulation.scenarios import Scenario as Scenario
from .simulation.scenarios import simulate as simulate
from .structure import Transformation as Transformation

__version__: str
from .data.dates import follow_up as follow_up
from .latency.royston_parmar import RoystonParmar as RoystonParmar
from .fitting.penalty import Penalty as Penalty
from . import learners as learners
from .parallel import cluster as cluster
from .simulation.population import Censoring as Censoring
from .simulation.results import Study as Study
from .simulation.study import study as study
from .assessment.comparison import compare as compare
from .storage import load as load
from .assessment.dependence import partial_dependence as partial_dependence
from .assessment.importance import permutation_importance as permutation_importance
from .assessment.selection import penalty_path as penalty_path
from .assessment.selection import stability_selection as stability_selection
