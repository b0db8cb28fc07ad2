"""A finished run on a line: a server, a log of its answers, and the way back to labelling."""
