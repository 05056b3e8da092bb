"""Distributions that are a table of rows: pieces of a density, or atoms."""
