"""The training rows, in summary."""

import numpy as np

from curemix.data.covariates import Covariates
from curemix.data.expected_mortality import Rates
from curemix.data.external import External
from curemix.data.life_table import MatchedTable
from curemix.data.outcome import ROLES
from curemix.data.sample import Omitted, Roles
from curemix.data.time_units import DAYS_IN
from curemix.io.saved.notation import Array, Either, From, Number, Record
from curemix.io.saved.schema.options import VALUE
from curemix.io.saved.schema.rules import SCALAR, rising

LIFE_TABLE = Record(
    MatchedTable,
    rates=Record(
        Rates,
        hazards=Array(
            "sexes", "years", "ages", rule=lambda rates: np.isfinite(rates) & (rates >= 0)
        ),
        sexes=[str],
        first_year=Either(None, int),
        first_age=int,
    ),
    age=Either(str, float),
    sex=Either(str, [(str, float)]),
    year=Either(str, float),
    unit=set(DAYS_IN),
    smr=float,
)

EXTERNAL = Record(
    External,
    start=[float],
    stop=[float],
    at_risk=[float],
    survivors=[float],
    background=[float],
    groups=[(str, [SCALAR])],
)

TRAINING = Record(
    outcome=From(
        "roles",
        Record(
            Roles,
            columns=[(set(ROLES), Either(None, str))],
            event_value=VALUE,
            censored=[VALUE],
            drop_missing=bool,
            array_width=int,
            trusted=[str],
            background=Either(None, LIFE_TABLE),
            external=Either(None, EXTERNAL),
            time_unit=Either(None, set(DAYS_IN)),
        ),
    ),
    omitted=Record(Omitted, rows=int, events=int, columns=[str]),
    subjects=float,
    events=float,
    zero_times=int,
    sampling_weights=From("sampled", bool),
    outcome_has=From("special", [{"upper", "entry", "expected_hazard"}]),
    end=float,
    survival_at_end=Number(),
    kaplan_meier_at_end=From("plateau", Number()),
    score_cells=From("cells", Array("cells", rule=rising)),
    fingerprint=Array("sums"),
    means=[(str, Number())],
    stand_ins=Either(
        None,
        Record(
            covariates=Record(
                Covariates,
                incidence=Array("stand-ins", "incidence"),
                latency=Array("stand-ins", "latency"),
                shape=Array("stand-ins", "shape"),
            ),
            shares=Array("stand-ins"),
            values=Array("stand-ins", 4, rule=None),
            sampling_error=Number(),
        ),
    ),
    late_tilt=Either(None, Array("tilts", "incidence")),
)
