"""What every method is made of: the inference path, and the training step. Internal."""
