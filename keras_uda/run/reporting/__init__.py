"""The report of a run and the tables of a benchmark, from stored records alone. Internal."""
