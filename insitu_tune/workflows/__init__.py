"""A tuned run, written once for the hook, the commands, the demo and Python users."""
