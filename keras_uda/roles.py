"""The names of the two domains and of the control, and the label of a row that has none."""

SOURCE, TARGET = "source", "target"
BASELINE = "source_only"
UNLABELLED = -1
# In a benchmark, whatever `adapt` chooses.
ADAPT = "adapt"
