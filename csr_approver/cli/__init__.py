"""The entry point, the flags that the commands share, and the output formats."""
