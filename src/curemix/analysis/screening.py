"""Which columns can serve as covariates."""


def screen(frame, sample, drop_missing):
    return {}
