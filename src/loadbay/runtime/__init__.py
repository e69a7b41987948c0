"""Runs the import and the delivery of each feed: once, in a loop, or on several machines."""
