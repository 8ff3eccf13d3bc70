"""One module a command; wiring and signals."""
