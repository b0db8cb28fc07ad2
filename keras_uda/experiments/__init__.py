"""A run: its configuration, its training and what it leaves behind. Internal."""
