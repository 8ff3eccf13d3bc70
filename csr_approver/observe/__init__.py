"""What operators see: the log, audit lines, Events, metrics and probes."""
