"""`CureModel`: a scikit-learn estimator over the interchangeable parts."""
