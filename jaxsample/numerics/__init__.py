"""Numerical building blocks. Nothing here knows a distribution."""
