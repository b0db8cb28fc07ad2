"""A whole run: from options and images to a result and its folder."""
