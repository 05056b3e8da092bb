"""A log density of the user's own, fitted by curved pieces."""
