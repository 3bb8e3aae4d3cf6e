"""Whether a cure fraction is a fact in the data, or an artefact of the assumed tail."""

from curemix.diagnosis.result import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
