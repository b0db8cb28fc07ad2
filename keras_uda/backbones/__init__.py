"""Presets and their preprocessing. Internal: use `Method.from_preset`."""
