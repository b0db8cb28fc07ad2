"""Pseudo-labels for the target, from arrays. Internal."""
