"""The built-in learners, and all that it takes to write another."""

from typing import Any

from curemix.errors import unknown
from curemix.learners.auto import Auto
from curemix.learners.classifier import Classifier
from curemix.learners.learner import Learner, Setting, Tuned, only
from curemix.learners.neural import Neural
from curemix.learners.regressions import SVM, GaussianProcess, Linear, Spline, Terms
from curemix.learners.task import Task
from curemix.learners.trees import Forest, Tree, XGBoost
from curemix.likelihood.incidence import LINKS, Score

__all__ = [
    "SVM",
    "Auto",
    "Classifier",
    "Forest",
    "GaussianProcess",
    "Learner",
    "Linear",
    "Neural",
    "Score",
    "Setting",
    "Spline",
    "Task",
    "Terms",
    "Tree",
    "Tuned",
    "XGBoost",
    "only",
]

LEARNERS: dict[str, Learner] = {
    "spline": Spline(),
    "tree": Tree(),
    "svm": SVM(),
    "neural": Neural(),
    "xgboost": XGBoost(),
    "forest": Forest(),
    "gp": GaussianProcess(),
    "auto": Auto(),
}


def resolve_learner(choice: Any) -> Learner:
    if isinstance(choice, str):
        if choice not in LEARNERS:
            raise unknown("learner", choice, [*LINKS, *LEARNERS])
        return LEARNERS[choice]
    return choice if isinstance(choice, Learner) else Classifier(choice)
