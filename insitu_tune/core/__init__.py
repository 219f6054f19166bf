"""What all parts share, on numpy alone."""
