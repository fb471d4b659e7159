"""The metadata database, and the loop that drives the runs in it."""
