"""The figures in Tables 1 to 5 of the paper whose simulation study curemix repeats."""

from functools import cache
from importlib.resources import files

import pandas as pd

AFT_SCENARIOS = ("2-aft", "3-aft", "4-aft")


@cache
def published() -> pd.DataFrame:
    """The paper's figures, by scenario, sample size and model, under the names that we use.

    Its Table 5, of the AFT scenarios, gives no sample size: we take it to be 900. That table heads
    two pairs of columns "S_p", and we read the second as survival of the uncured.
    """
    with (files("curemix.simulation") / "published.csv").open("rb") as file:
        return pd.read_csv(file).set_index(["scenario", "n", "model"])
