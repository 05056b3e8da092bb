"""The distribution interface, the truncation engine and the families."""
