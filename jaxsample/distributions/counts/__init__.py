"""Counts: the engine for distributions on the integers, and their families."""
