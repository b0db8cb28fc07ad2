"""Flags and commands. The only place that knows absl."""
