"""What a learner must do, and how its settings are searched."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import islice, product
from math import isfinite
from numbers import Integral, Real
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar, get_type_hints

import numpy as np

from curemix.arrays import Floats
from curemix.data.subsamples import case_control
from curemix.errors import InputError
from curemix.learners.fitted_scores import calibrate
from curemix.learners.task import Directions, Task
from curemix.likelihood.incidence import Score
from curemix.likelihood.notes import Note

T = TypeVar("T")
# One value, or a grid to choose from.
Setting: TypeAlias = T | Sequence[T]
L = TypeVar("L", bound="Learner")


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
