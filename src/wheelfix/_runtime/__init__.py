"""Threads, file access, temporary files and subprocesses."""
