"""Data that ship with curemix. NOTICE, in this folder, has their credit and licence."""

from pathlib import Path

import pandas as pd

_FOLDER = Path(__file__).parent
# The first level of each is the reference in a model.
_COLON_LEVELS = {
    "treatment": ["observation", "levamisole", "levamisole+5FU"],
    "sex": ["female", "male"],
    "differentiation": ["well", "moderate", "poor"],
    "extent": ["submucosa", "muscle", "serosa", "contiguous"],
}


def load_colon() -> pd.DataFrame:
    """Load recurrence in a trial of chemotherapy after surgery for colon cancer.

    The 929 patients are those of ``colon`` in R's survival package (Terry M. Therneau;
    LGPL >= 2), from the trial of Laurie et al. (1989) and Moertel et al. (1990).

    Returns
    -------
    pandas.DataFrame
        - ``id``: the patient.
        - ``years``, ``relapse``: time to recurrence (1) or to censoring (0).
        - ``treatment``: observation (the reference), levamisole, or levamisole+5FU.
        - ``age`` in years, and ``sex``.
        - ``nodes``: lymph nodes with cancer; missing for 18.
        - ``differentiation`` of the tumour: well, moderate or poor; missing for 23.
        - ``extent`` of local spread: submucosa, muscle, serosa or contiguous structures.
        - ``obstruction``, ``perforation``: 1 if the colon was obstructed, or perforated.
        - ``adherence``: 1 if the tumour adhered to nearby organs.
        - ``late_registration``: 1 if the time from surgery to registration was long.
        - ``over_4_nodes``: 1 for more than four nodes. It disagrees with ``nodes`` for a few
          patients, as it does in the source.
    """
    kinds = {name: pd.CategoricalDtype(levels) for name, levels in _COLON_LEVELS.items()}
    colon = pd.read_csv(_FOLDER / "colon.csv", dtype=kinds)
    colon.insert(1, "years", colon.pop("days") / 365.25)
    return colon


def load_colon_deaths() -> pd.DataFrame:
    """Load deaths from any cause in the trial of `load_colon`.

    Its patients were in the United States, and entered in the mid-1980s.

    Returns
    -------
    pandas.DataFrame
        As `load_colon`, but ``years`` is the time to death, and ``died`` replaces ``relapse``.
    """
    deaths = pd.read_csv(_FOLDER / "colon_deaths.csv")
    colon = load_colon().rename(columns={"relapse": "died"})
    return colon.assign(years=deaths["days"] / 365.25, died=deaths["died"])


def load_us_rates() -> pd.DataFrame:
    """Load the death rates of the United States from 1940 to 2014, for `curemix.LifeTable`.

    They are ``survexp.us`` in R's survival package (LGPL >= 2), from the National Center for
    Health Statistics.

    Returns
    -------
    pandas.DataFrame
        ``hazard`` a year, by ``age`` (0 to 109), ``sex`` and ``year``.
    """
    wide = pd.read_csv(_FOLDER / "us_rates.csv")
    long = wide.melt(["sex", "year"], var_name="age", value_name="hazard").astype({"age": int})
    return long[["age", "sex", "year", "hazard"]]
