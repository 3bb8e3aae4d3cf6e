"""The semiparametric accelerated failure time model."""
