"""Fields and seeds in, particles out."""
