"""What runs a method: the loop, its phases and resuming. Internal."""
