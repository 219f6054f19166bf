"""The notations and formats that `seed_file` reads."""
