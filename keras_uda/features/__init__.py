"""A frozen backbone's features, computed once for each image and kept on disk. Internal."""
