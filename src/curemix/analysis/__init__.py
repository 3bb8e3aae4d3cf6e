"""The main job: data in, findings out."""

from curemix.analysis.findings import Cure, Findings
from curemix.analysis.result import Analysis
from curemix.analysis.run import analyze
from curemix.analysis.sections import Section

__all__ = ["Analysis", "Cure", "Findings", "Section", "analyze"]
