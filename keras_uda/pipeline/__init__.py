"""A run, from two folders to a `Result`. Internal."""
