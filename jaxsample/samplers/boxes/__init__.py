"""A multivariate normal in a box, by minimax exponential tilting (Botev 2017)."""
