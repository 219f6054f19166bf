"""What runs inside a simulation."""
