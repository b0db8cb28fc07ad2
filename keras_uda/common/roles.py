"""The words that all layers share."""

SOURCE, TARGET = "source", "target"
BASELINE, STUDENT = "source_only", "student"
UNLABELLED = -1
# What a person answers for an image of no class.
OF_NO_CLASS, NONE_OF_THESE = -2, "none of these"
# Why an image is asked about, and how far an answer of the model can be trusted.
TEACH, CHECK = "teach", "check"
STATUSES = SURE, UNSURE, UNKNOWN = "sure", "unsure", "unknown"
# In a benchmark, the defaults of `adapt`, and their control.
ADAPT, NO_ADAPTATION = "adapt", "no adaptation"
