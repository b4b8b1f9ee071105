"""Decide what ships of the data, plugins and certificates that libraries open at run time."""
