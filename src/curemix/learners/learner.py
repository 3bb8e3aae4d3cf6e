"""What a learner is given (a `Task`), what it must do, and how its settings are tuned."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from itertools import islice, product
from math import isfinite
from numbers import Integral, Real
from typing import Any, ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar, get_type_hints

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.encoding import Encoding
from curemix.data.subjects import Subjects
from curemix.data.subsamples import case_control, row_keys
from curemix.errors import InputError, unknown
from curemix.learners.fitted_scores import HIGHEST_FLOOR, Calibrated
from curemix.likelihood.incidence import Score
from curemix.likelihood.notes import Note

# Beyond this logit, a probability near 1 has too few digits left to divide by its complement.
FARTHEST_LOGIT = 18.0

# Each column with 1 if the risk may only rise with it, or −1 if it may only fall.
Directions: TypeAlias = tuple[tuple[str, int], ...]

T = TypeVar("T")
# One value, or a grid to choose from.
Setting: TypeAlias = T | Sequence[T]
L = TypeVar("L", bound="Learner")


def read_directions(given: Any) -> Directions | None:
    pairs = tuple(given.items()) if isinstance(given, Mapping) else () if given is None else given
    if not isinstance(pairs, tuple) or not all(
        isinstance(pair, tuple) and len(pair) == 2 and pair[1] in (-1, 0, 1) for pair in pairs
    ):
        raise InputError(
            "A monotone constraint gives a column 1 if the risk rises with it, or -1 if it falls, "
            f"as in {{'income': -1}}; not {given!r:.60}."
        )
    return tuple((str(name), int(sign)) for name, sign in pairs if sign) or None


def kept_as_numbers(encoding: Encoding, directions: Directions) -> Encoding:
    """Check that each column is a number and a term by itself, and keep it from being recoded.

    A number with two values would be taken for a category, either of whose levels may become 1.
    """
    design, names = encoding.design, dict(directions)
    for name in names:
        if name not in design.columns:
            raise unknown(
                f"column of the {design.part} to hold monotone, called", name, design.columns
            )
        if name in design.levels:
            raise InputError(
                f"{name!r} is a category, so monotone= has no order to keep. Give its levels as "
                "numbers, such as 1 to 5 for a grade."
            )
        for term in design.terms:
            factors = [design.factors[k] for block in term.blocks for k, _ in block]
            if name in term.columns and (len(factors) > 1 or factors[0].call):
                raise InputError(
                    f"monotone= cannot hold for {name!r} through the {design.part} term "
                    f"{term.label}. Give the column by itself: trees find curves and interactions."
                )
    plain = (replace(one, pair=()) if one.label in names else one for one in design.factors)
    return replace(encoding, design=replace(design, factors=tuple(plain)))


def signs_of(features: Sequence[str], directions: Directions | None) -> Ints:
    signs = dict(directions or ())
    return np.array([signs.get(name, 0) for name in features], dtype=np.intp)


class RowLikelihood(Protocol):
    """Each row's log-likelihood as a function of its logit; rows are the last axis."""

    def values(self, logits: Floats) -> Floats: ...

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        """The values, their slopes, and their curvatures (minus the second derivative)."""

    def take(self, rows: Ints) -> Self: ...


@dataclass(frozen=True)
class Labels:
    """The likelihood of known labels: the share of each row's subjects who are uncured."""

    uncured: Floats

    def values(self, logits: Floats) -> Floats:
        return self.uncured * logits - np.logaddexp(0, logits)

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        share = special.expit(logits)
        return self.values(logits), self.uncured - share, share * (1 - share)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.uncured[rows])


@dataclass(frozen=True)
class Task:
    """Standardised features, and the outcome as a likelihood with the latency held fixed.

    Attributes
    ----------
    features, names
        A row a subject, and the name of each column.
    weights
        Of each row. One that is held out has 0.
    likelihood
        Its ``derivatives(logits)`` are each row's log-likelihood, slope and curvature.
    seed
        For anything random.
    fold
        Each row's fold. Copies of a row are one row with a larger weight.
    logits
        The best out-of-fold logits so far.
    """

    features: Floats
    weights: Floats
    fold: Ints
    likelihood: RowLikelihood
    logits: Floats
    seed: int
    names: Sequence[str]

    @property
    def training_weights(self) -> Floats:
        """A row of weights for each fold, with that fold's own rows at zero."""
        return np.where(self.fold == np.arange(self.fold.max() + 1)[:, None], 0.0, self.weights)

    @cached_property
    def event(self) -> Bools:
        """Whether each row speaks for being uncured."""
        return self.labels()[0] > 0

    @cached_property
    def cells(self) -> Ints:
        """A number that rows share if they are in one fold and have the same features.

        They are held out together. In a table of counts, a cell's survivors would otherwise leave
        without its events, and tilt the fit against themselves. The number is the first such row.
        """
        cell = pd.factorize(row_keys(self.features) + 1j * self.fold)[0]
        return np.asarray(np.flatnonzero(~pd.Index(cell).duplicated())[cell])

    @property
    def lightest(self) -> float:
        """The weight of one subject: 1, unless weights have been scaled down."""
        return float(self.weights.min(where=self.weights > 0, initial=1.0))

    @property
    def floor(self) -> float:
        """How near to 0 or 1 a probability may come: half a subject out of them all."""
        half = 0.5 * self.lightest / self.weights.sum()
        return float(np.clip(half, special.expit(-FARTHEST_LOGIT), HIGHEST_FLOOR))

    def take(self, rows: Ints, weights: Floats) -> Self:
        features, likelihood = self.features[rows], self.likelihood.take(rows)
        fold, logits = self.fold[rows], self.logits[rows]
        return type(self)(features, weights, fold, likelihood, logits, self.seed, self.names)

    def rounded(self, weights: Floats) -> Floats:
        """Weights with exact sums, so that noise cannot choose between equally good splits."""
        grain = 2.0 ** (np.round(np.log2(self.lightest)) - 12)
        return np.asarray((np.round(weights / grain) + 2**-8) * grain)

    def total(self, logits: Floats) -> float:
        return float(self.likelihood.values(logits) @ self.weights)

    def labels(self, logits: Floats | None = None) -> tuple[Floats, Floats]:
        """0/1 labels and weights whose log loss has the likelihood's gradient at these logits.

        An event is a 1 of full weight. A censored row is a 0, weighted by the chance that it
        would have had the event by then if uncured, given that it has not. Unlike a soft label,
        a row that says nothing then has no weight, and cannot echo the previous guess.
        """
        logits = np.clip(self.logits if logits is None else logits, -FARTHEST_LOGIT, FARTHEST_LOGIT)
        slope = self.likelihood.derivatives(logits)[1]
        labels = (slope > 0).astype(float)
        return labels, self.weights * slope / (labels - special.expit(logits))


def paired_gain(values: Floats, rival: Floats, subjects: Subjects) -> tuple[float, float]:
    """How much more log-likelihood the rows have than under a rival, and its standard error."""
    mean, error = subjects.mean_and_error(values - rival)
    total = float(subjects.weights.sum())
    return total * mean, total * error


@dataclass(frozen=True)
class Calibration:
    """A line, and the penalised log-likelihood that it reaches."""

    constant: float
    slope: float
    value: float

    def __call__(self, logits: Floats) -> Floats:
        return self.constant + self.slope * logits

    def of(self, score: Score) -> Calibrated:
        return Calibrated(score, self.constant, self.slope)


def calibrate(task: Task, logits: Floats, doubt: float = 0.5) -> Calibration:
    """Logistic recalibration (Platt scaling) of out-of-fold logits.

    The slope has a normal prior with mean 1 and SD ``doubt``, and may not fall below 0.
    """
    centre = float(np.average(logits, weights=task.weights))
    design = np.array([np.ones(len(logits)), logits - centre])
    prior, precision = np.array([centre, 1.0]), np.array([0.01, doubt**-2])
    line, last, height = prior, prior, -np.inf
    for _ in range(25):
        values, slopes, curvatures = task.likelihood.derivatives(line @ design)
        here = values @ task.weights - 0.5 * precision @ (line - prior) ** 2
        if not here >= height:
            line = (line + last) / 2
            continue
        gradient = design @ (task.weights * slopes) - precision * (line - prior)
        gram = design * (task.weights * np.maximum(curvatures, 0)) @ design.T + np.diag(precision)
        step = np.linalg.solve(gram, gradient)
        if line[1] + step[1] < 0:
            step = np.array([(gradient[0] + gram[0, 1] * line[1]) / gram[0, 0], -line[1]])
        last, height, line = line, here, line + step / max(1.0, np.abs(step).max() / 2)
        if gradient @ step < 1e-3:
            break
    return Calibration(float(last[0] - last[1] * centre), float(last[1]), float(height))


@dataclass(frozen=True)
class Tuned(Generic[L]):
    """A learner with one value for each setting, and its out-of-fold logits.

    Attributes
    ----------
    score
        The fit to all rows, if tuning made it anyway.
    """

    learner: L
    held_out: Floats
    score: Score | None = None
    notes: tuple[Note, ...] = ()

    def trained(self, task: Task) -> Score:
        return self.score or self.learner.train(task)


@dataclass(frozen=True)
class Learner(ABC):
    """A way to learn who is uncured. Its fields are settings: one value each, or a grid.

    A new learner needs only `train`. It overrides `search` or `tune` if it has a quicker way to
    its out-of-fold logits.
    """

    label: ClassVar[str] = "custom learner"
    # Whether training by imputation puts its scores through Platt scaling.
    needs_platt: ClassVar[bool] = False
    # Whether it gives a short formula, which auto tries alone before it stacks them all.
    is_formula: ClassVar[bool] = False
    # The setting, if any, that early stopping chooses. More rows call for more of it.
    stopped_early: ClassVar[str | None] = None
    # If more rows than this would add only time, it is tuned and trained on a sample.
    enough_rows: ClassVar[int | None] = None

    @property
    def directions(self) -> Directions:
        """The columns that it holds monotone. Each reaches it as a feature of that name."""
        return ()

    def __post_init__(self) -> None:
        for name, kind in self._tunable().items():
            given = getattr(self, name)
            values = [v.item() if isinstance(v, np.generic) else v for v in choices(given)]
            if not (values and all(_suits(value, kind) for value in values)):
                raise InputError(
                    f"{type(self).__name__}({name}=...) takes "
                    f"{'True, False' if 'bool' in kind else 'a positive number'}, or a list of "
                    f"them to choose from; not {given!r}."
                )
            # Plain values, so that a NumPy grid can be compared and saved like any other.
            object.__setattr__(self, name, tuple(values) if len(values) > 1 else values[0])

    @classmethod
    @cache
    def _tunable(cls) -> dict[str, str]:
        """The annotation of each field that is a `Setting`."""
        hints = {}
        # A postponed annotation is text, which stays so if it names what only a type checker sees.
        with suppress(NameError):
            hints = get_type_hints(cls)
        kinds = {field.name: str(hints.get(field.name, field.type)) for field in fields(cls)}
        is_setting = re.compile(r"(Sequence|Setting)\[").search
        return {name: kind for name, kind in kinds.items() if is_setting(kind)}

    @abstractmethod
    def train(self, task: Task) -> Score:
        """Fit to all rows of positive weight. Every setting has one value: read it with `only`."""

    def tune(self, task: Task) -> Tuned[Self]:
        """Choose the settings by the likelihood of rows that a fit did not see."""
        return self.search(task)

    def search(self, task: Task) -> Tuned[Self]:
        """Search the grid by cross-validation on the task's folds."""
        return best(task, (Tuned(one, one.cross_predict(task)) for one in self.grid()))

    def cross_predict(self, task: Task) -> Floats:
        held_out = np.empty(len(task.weights))
        for fold, weights in enumerate(task.training_weights):
            score = self.train(replace(task, weights=weights))
            held_out[task.fold == fold] = score.logit(task.features[task.fold == fold])
        return held_out

    def settings(self) -> dict[str, Any]:
        return dict(vars(self))

    def describe(self) -> str:
        shown = [f"{name}={value}" for name, value in self.settings().items() if value is not None]
        return f"Incidence learned by {self.label}" + (f": {', '.join(shown)}." if shown else ".")

    def parts(self) -> list[tuple["Learner", float]]:
        """The learners whose probabilities it averages, and their weights."""
        return [(self, 1.0)]

    def suited_to(self, task: Task) -> Self:
        """Without the choices that would make no difference on this task."""
        return self

    def for_more_rows(self, untuned: Self) -> Self:
        """This learner, tuned on a subsample, made ready for all the rows."""
        name = self.stopped_early
        return replace(self, **{name: getattr(untuned, name)}) if name else self

    def grid(self, *, but: Sequence[str] = ()) -> Iterator[Self]:
        """The learner at each combination of its settings, ``but`` those named."""
        names = [name for name in self._tunable() if name not in but]
        for values in product(*(choices(getattr(self, name)) for name in names)):
            yield replace(self, **dict(zip(names, values, strict=True)))


def choices(setting: Setting[T]) -> list[T]:
    return list(setting) if isinstance(setting, Sequence | np.ndarray) else [setting]


def only(setting: Setting[T]) -> T:
    """The value of a setting that has been tuned."""
    (value,) = choices(setting)
    return value


def tuned_on_enough(learner: L, task: Task) -> Tuned[L]:
    """As `Learner.tune`, on a case-control sample of many rows. The rest count as held out."""
    learner = learner.suited_to(task)
    if learner.enough_rows is None or len(task.weights) <= learner.enough_rows:
        return learner.tune(task)
    rows, weights = case_control(task, learner.enough_rows, task.seed)
    tuned = learner.tune(some := task.take(rows, weights))
    score = tuned.trained(some)
    held_out = score.logit(task.features)
    held_out[rows] = tuned.held_out
    return replace(tuned, held_out=held_out, score=score)


def best(task: Task, candidates: Iterable[Tuned[L]]) -> Tuned[L]:
    """The candidate whose out-of-fold logits, once calibrated, are the most likely."""
    first, *others = candidates
    if not others:
        return first
    return max(first, *others, key=lambda one: calibrate(task, one.held_out).value)


def _suits(value: Any, kind: str) -> bool:
    if value is None:
        return "None" in kind
    if "bool" in kind:
        return isinstance(value, bool)
    number = isinstance(value, Integral if "int" in kind else Real)
    return number and isfinite(value) and bool(value > 0)


class StepwiseLearner(Learner):
    """A learner that improves step by step, with early stopping.

    A number of steps of None allows up to ``most_steps``, until ``patience`` in a row gain little.
    """

    stopped_early: ClassVar[str]
    most_steps: ClassVar[int]
    patience: ClassVar[int]

    @abstractmethod
    def path(self, task: Task, weights: Floats) -> Iterator[tuple[Floats, Callable[[], Score]]]:
        """Fit to each row of ``weights``. After each step: their logits, and a way to a score."""

    def train(self, task: Task) -> Score:
        return self.train_on(task, task.weights[None])

    def train_on(self, task: Task, weights: Floats) -> Score:
        """For as many steps as are set, or else as early stopping chooses."""
        count = only(getattr(self, self.stopped_early))
        count = count or getattr(self.search(task).learner, self.stopped_early)
        _, score = next(islice(self.path(task, weights), count - 1, None))
        return score()

    def search(self, task: Task) -> Tuned[Self]:
        return best(task, (one._stopped(task) for one in self.grid(but=[self.stopped_early])))

    def _stopped(self, task: Task) -> Tuned[Self]:
        counts = choices(getattr(self, self.stopped_early))
        free, most = None in counts, max(count or self.most_steps for count in counts)
        top, value, last_gain = (0, task.logits), -np.inf, (0, -np.inf)
        for count, (by_fold, _) in enumerate(self.path(task, task.training_weights), start=1):
            logits = by_fold[task.fold, np.arange(len(task.fold))]
            if (free or count in counts) and (total := task.total(logits)) > value:
                top, value = (count, logits), total
            if value > last_gain[1] + 2e-4 * task.weights.sum():
                last_gain = count, value
            if count >= most or (free and count - last_gain[0] >= self.patience):
                break
        return Tuned(replace(self, **{self.stopped_early: top[0]}), top[1])
