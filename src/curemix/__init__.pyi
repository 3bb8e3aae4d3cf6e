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
