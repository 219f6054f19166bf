"""The corpus of timed runs: its rows, its CSV file, and the samples that models learn from."""

from insitu_tune.training.corpus.reader import read_corpus

__all__ = ["read_corpus"]
