"""Decide which tags are true of the shipped files. Nothing here reads the disk."""
