"""One module or package for each command, with its flags, its work and its text.

A command's work gets a `Snapshot` of one cluster, or of files, and returns a `Result`. `results` runs that work on each
selected cluster, prints what came of it, and gives the exit code. Only `by_hand` writes to a cluster.
"""
