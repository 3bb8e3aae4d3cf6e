"""Fitting a model whose incidence is learned."""
