"""Judge models: by cross-validation on a corpus (`assess`), and by real runs (`validate`)."""
