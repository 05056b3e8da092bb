"""Adapters for other libraries. None of those libraries is imported until it is needed."""
