"""The reports of what is still to come: a forecast with its back-test, and a trial's design."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd

from curemix.data.calendar import written
from curemix.display import Block, percent
from curemix.errors import InputError
from curemix.inference.forecast import Forecast
from curemix.models.summary import summary_blocks
from curemix.validation.backtest import Backtest
from curemix.workflows.design import Design
from curemix.workflows.findings import Memo, Written


@dataclass(frozen=True, repr=False, eq=False)
class ForecastMemo(Memo):
    """``data`` has every subject, for the past count. ``more`` events reach the ``target``."""

    title: ClassVar[str] = "Forecast"
    function: ClassVar[str] = "forecast"

    forecast: Forecast
    data: Any = None
    backtest: Backtest | None = None
    target: int | None = None
    more: int = 0

    @cached_property
    def time_to(self) -> "pd.Series[Any] | None":
        return self.forecast.time_to(self.more) if self.target else None

    def _written(self, *, brief: bool) -> Written:
        summary = [] if brief else summary_blocks(self.forecast.curves)
        return {
            "forecast": ("Events to come", [*self._target(), *self.forecast.blocks()]),
            "backtest": ("Back-test", self.backtest.blocks() if self.backtest else []),
            "model": ("The model", summary),
        }

    def _target(self) -> Iterator[Block]:
        if (found := self.time_to) is None:
            return
        if self.forecast.calendar is not None:
            moments = list(map(written, found[["date", "earliest", "latest"]]))
        else:
            when = self.forecast.curves.training.roles.when
            moments = [f"{when(t)} ahead" if t < float("inf") else "never" for t in found.iloc[:3]]
        text = f"When will event {self.target:,} come ({self.more:,} more)? Median: {moments[0]}."
        if pd.notna(found["never"]):
            text += (
                f" Prediction interval: {moments[1]} to {moments[2]}. The chance that it never "
                f"comes is {percent(found['never'])}."
            )
        yield text

    def _values(self) -> dict[str, Any]:
        names = ["subjects", "cutoff", "counts", "periods", "amounts", "total"]
        test = self.backtest and {"table": self.backtest.table, "scores": self.backtest.scores}
        time_to = None if self.time_to is None else dict(self.time_to)
        values = {name: getattr(self.forecast, name) for name in names}
        return values | {"time_to": time_to, "backtest": test}


@dataclass(frozen=True, repr=False, eq=False)
class DesignMemo(Memo):
    title: ClassVar[str] = "Trial design"
    function: ClassVar[str] = "design"

    plan: Design

    def _written(self, *, brief: bool) -> Written:
        return {"design": ("Size, power and follow-up", self.plan.blocks())}

    def _values(self) -> dict[str, Any]:
        names = ["n", "power", "landmark_power", "cure_power", "events"]
        names += ["follow_up_needed", "identification"]
        values = {name: getattr(self.plan, name) for name in names}
        return values | {"timeline": self.plan.timeline()}


def as_memo(found: object) -> Memo:
    match found:
        case Memo():
            return found
        case Forecast():
            return ForecastMemo(found)
        case Design():
            return DesignMemo(found)
    raise InputError(
        "Expected the result of cm.analyze or cm.extrapolate, or of cm.forecast or cm.design, not "
        f"a {type(found).__name__}."
    )
