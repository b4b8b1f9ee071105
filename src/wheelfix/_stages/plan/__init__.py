"""Lay the output out: relocation, placement, names, links and the manifest. Nothing here reads the disk."""
