"""Findings put into words: every sentence of judgement, written once."""
