"""What the commands find out, as typed results. Nothing here prints or changes a cluster."""
