"""The names of the label-free validators."""

NEED_HELD_OUT = ("source_accuracy", "source_and_domain")
VALIDATORS = ("ami", "v_measure", "information", *NEED_HELD_OUT)
