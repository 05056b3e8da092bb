"""Rejection, importance sampling and resampling. These know only the distribution interface."""
