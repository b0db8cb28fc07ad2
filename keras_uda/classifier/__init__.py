"""A fitted classifier and its evaluation, in NumPy alone."""
