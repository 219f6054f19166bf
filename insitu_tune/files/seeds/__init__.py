"""Seed files. `reading.read_seeds` hands a file to `arrays` or to `table`."""
