"""Where code runs: backends, devices, replicas and modes. Internal."""
