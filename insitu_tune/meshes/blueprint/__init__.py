"""A domain of a Conduit Blueprint mesh. `domain` puts together what the other modules read."""
