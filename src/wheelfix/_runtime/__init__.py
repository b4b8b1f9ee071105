"""Threads, temporary files and other programs."""
