"""What runs a method: the loop, the optimisers, and all that differs by backend. Internal."""
