"""The built-in learners: one file or class each, and an entry in the table."""

from typing import Any

from curemix.errors import unknown
from curemix.incidence.learner import Learner
from curemix.incidence.learners.auto import Auto
from curemix.incidence.learners.boosting import XGBoost
from curemix.incidence.learners.classifier import Classifier
from curemix.incidence.learners.gaussian_process import GaussianProcess
from curemix.incidence.learners.linear import Linear
from curemix.incidence.learners.neural import Neural
from curemix.incidence.learners.spline import Spline
from curemix.incidence.learners.svm import SVM
from curemix.incidence.learners.terms import Terms
from curemix.incidence.learners.trees import Forest, Tree
from curemix.incidence.links import LINKS

__all__ = [
    "SVM",
    "Auto",
    "Classifier",
    "Forest",
    "GaussianProcess",
    "Learner",
    "Linear",
    "Neural",
    "Spline",
    "Terms",
    "Tree",
    "XGBoost",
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
