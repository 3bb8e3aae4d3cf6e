"""`CureModel`: a scikit-learn estimator over the interchangeable parts."""

from curemix.model.estimator import CureModel

__all__ = ["CureModel"]
