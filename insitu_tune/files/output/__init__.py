"""A job's results as files and pictures."""
