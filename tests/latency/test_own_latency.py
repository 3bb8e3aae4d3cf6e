"""A latency that is written in one file, and entered in one table, serves everywhere."""

from dataclasses import dataclass, replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.rounding import Rounding
from curemix.fitting.latency import BASELINES
from curemix.fitting.search import RegressionBaseline
from curemix.fitting.surface import Surface
from curemix.likelihood import jet
from curemix.likelihood.protocols import Latency, Natural
from curemix.likelihood.rows import Hazards, split_by_kind


@dataclass(frozen=True)
class Piecewise(RegressionBaseline):
    """Proportional hazards that are constant between the cuts."""

    cuts: tuple[float, ...] = (1.0,)
    name = "piecewise"

    def surface(self, problem):
        return PiecewiseSurface(problem)

    def cumulative(self, times, log_rates):
        edges = zip((0, *self.cuts), (*self.cuts, 1e100), log_rates, strict=True)
        return sum(jet.exp(rate) * (np.clip(times, low, high) - low) for low, high, rate in edges)

    def log_hazard(self, times, log_rates):
        piece = np.searchsorted(self.cuts, times)
        return sum(rate * (1.0 * (piece == k)) for k, rate in enumerate(log_rates))


def log_rates(predictors):
    """The later rates are relative to the first, on which the covariates act."""
    return [predictors[0], *(predictors[0] + ratio for ratio in predictors[1:])]


class PiecewiseSurface(Surface):
    def __init__(self, problem):
        self.outcome, columns = problem.outcome.unrounded(), problem.covariates.latency
        designs = [columns] + [columns[:, :0]] * len(problem.baseline.cuts)
        super().__init__(problem, split_by_kind(self.outcome), designs, constant=True)

    def hazards(self, point, *, derivatives):
        for block in self.blocks:
            predictors = [
                self.predictor(block, point, k, derivatives) for k in range(1, len(self.slices))
            ]
            yield self._hazards(block.kind, self.outcome.take(block.rows), log_rates(predictors))

    def _hazards(self, kind, rows, rates):
        return Hazards.of(
            kind,
            rows,
            lambda name: self.baseline.cumulative(getattr(rows, name), rates),
            lambda _: self.baseline.log_hazard(rows.time, rates),
        )

    def guess(self, cured):
        point = np.zeros(self.size - self.slices[1].start)
        point[0] = -np.log(self.outcome.end[self.outcome.event].mean())
        return point

    def latency(self, point):
        own = point[self.slices[1].start :]
        return PiecewiseLatency(self.baseline, own, self.problem.outcome.rounding)


@dataclass(frozen=True)
class PiecewiseLatency(Latency):
    form: Piecewise
    estimates: np.ndarray
    rounding: Rounding

    baseline = property(lambda self: self.form)
    parameters = property(lambda self: self.estimates)
    slopes = property(lambda self: self.estimates[1 : len(self.estimates) - len(self.form.cuts)])

    @property
    def predictors(self):
        return "log(rate)", *(f"log(ratio after {cut:g})" for cut in self.form.cuts)

    def natural(self, predictors):
        return [Natural(f"rate{k}", rate) for k, rate in enumerate(log_rates(predictors))]

    def moved(self, shift):
        return replace(self, estimates=self.estimates + shift)

    def with_slopes(self, slopes):
        return replace(self, estimates=np.r_[self.estimates[0], slopes, self._ratios])

    def cumulative_hazard(self, covariates, times):
        return self.form.cumulative(times, self._log_rates(covariates)).value

    def log_hazard(self, covariates, times):
        return self.form.log_hazard(times, self._log_rates(covariates)).value

    @property
    def _ratios(self):
        return self.estimates[1 + len(self.slopes) :]

    def _log_rates(self, covariates):
        first = self.estimates[0] + covariates.latency @ self.slopes
        return log_rates([jet.Jet(one) for one in (first[:, None], *self._ratios)])


def cohort(count=1500):
    """40% are cured. The others' hazard is 0.5 until time 1 and then 1.5, doubled in one arm."""
    rng = np.random.default_rng(0)
    arm, ends = rng.integers(2, size=count), rng.uniform(2, 8, count)
    level = rng.exponential(size=count) / 2.0**arm
    times = np.where(level < 0.5, level / 0.5, 1 + (level - 0.5) / 1.5)
    times[rng.random(count) < 0.4] = np.inf
    return pd.DataFrame({"arm": arm, "time": np.minimum(times, ends), "event": times < ends})


DATA, OUTCOME = cohort(), {"time": "time", "event": "event"}
NEW, TIMES = pd.DataFrame({"arm": [0, 1]}), [0.5, 2.0]


def fit(baseline="piecewise", **options):
    return cm.CureModel("arm", "arm", baseline=baseline, **options).fit(DATA, **OUTCOME)


@pytest.fixture(autouse=True)
def entered(monkeypatch):
    monkeypatch.setitem(BASELINES, "piecewise", Piecewise())


def test_intervals_cover_the_truth():
    model = fit()
    truth = 0.4 + 0.6 * np.exp(-np.outer([1, 2], [0.25, 2.0])).ravel()
    limits = cm.intervals(model, NEW, "survival", times=TIMES)
    assert np.allclose(limits["estimate"], model.predict_survival(NEW, TIMES).to_numpy().ravel())
    assert ((limits["lower"] < truth) & (truth < limits["upper"])).all()
    assert (limits["upper"] - limits["lower"]).max() < 0.08
    rates = model.family_parameters_
    assert ((rates["lower"] < [0.5, 1.5]) & (rates["upper"] > [0.5, 1.5])).all()
    assert model.coefficients_["estimate"]["latency", "arm"] == pytest.approx(np.log(2), abs=0.15)


@pytest.mark.parametrize(
    "result",
    [
        lambda model: model.coefficients_["se"],
        lambda model: model.predict_hazard(NEW, TIMES),
        lambda model: model.predict_quantile(NEW, 0.3),
        lambda model: cm.intervals(model, NEW, "restricted_mean", times=TIMES),
        lambda model: [model.score(DATA), model.aic_, *np.round(model.cure_interval_, 2)],
    ],
)
def test_without_cuts_it_is_the_exponential(result):
    assert np.allclose(result(fit(Piecewise(()))), result(fit("exponential")), rtol=1e-4)


def test_it_is_summarised():
    text = str(fit().summary())
    assert all(words in text for words in ("piecewise latency", "hazard ratio", "rate1", "AIC"))


def test_it_is_scored_and_compared():
    own, plain = fit(), fit("exponential")
    assert own.n_parameters_ == plain.n_parameters_ + 1
    assert own.aic_ < plain.aic_ - 20
    assert own.score(DATA) > plain.score(DATA)
    briers = [cm.metrics.brier_score(one, DATA, times=[0.7]).to_numpy() for one in (own, plain)]
    assert briers[0] < briers[1]


def test_it_is_plotted():
    plt.switch_backend("agg")
    model = fit()
    times, heights = cm.plot.survival(model, NEW[:1], intervals=True).lines[0].get_data()
    assert np.allclose(heights, model.predict_survival(NEW[:1], times))
    assert cm.plot.kaplan_meier(model, DATA).lines and cm.plot.forest(model).get_yticklabels()
    plt.close("all")


def test_it_is_diagnosed():
    assert cm.diagnose(fit(), DATA).identified


def test_it_is_resampled_and_penalised():
    model = fit()
    error = model.coefficients_["se"]["latency", "arm"]
    resampled = cm.bootstrap(model, DATA, n=40, n_jobs=1)
    for source in (None, resampled):
        drawn = cm.draws(model, 200, bootstrap=source).parameters
        assert drawn["latency", "arm"].std() == pytest.approx(error, rel=0.35)
    assert drawn["family", "rate1"].mean() == pytest.approx(1.5, rel=0.2)
    lasso = fit(penalty=cm.Penalty("lasso", incidence=10.0, latency=10.0))
    assert lasso.coefficients_["estimate"]["latency", "arm"] == 0


class Rayleigh:
    """H = rate × t². It inherits nothing, and has only what `Family` lists."""

    ratio, predictors = "hazard", ("log(rate)",)

    def placed(self, log_times, weights):
        return self

    def start(self, centre, spread):
        return (-2 * centre,)

    def cumulative(self, log_time, predictors):
        return cm.families.jet.exp(predictors[0] + 2 * log_time)

    def log_slope(self, log_time, predictors, cumulative):
        return predictors[0] + 2 * log_time + np.log(2)

    def natural(self, predictors):
        return [cm.families.Natural("rate", predictors[0])]


def test_a_family_needs_no_base_class():
    model = cm.CureModel("1", "1", baseline=Rayleigh(), structure="none").fit(DATA, **OUTCOME)
    rate = DATA["event"].sum() / (DATA["time"] ** 2).sum()
    assert model.family_parameters_["estimate"]["rate"] == pytest.approx(rate)
    assert "Rayleigh latency" in str(model.summary())


def test_it_refuses_a_shape():
    with pytest.raises(cm.InputError, match="no shape"):
        fit(shape="arm")
