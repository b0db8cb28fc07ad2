"""The names of the two domains, and the label of a row that has none."""

SOURCE, TARGET = "source", "target"
UNLABELLED = -1
