"""Read all that the later stages need from the machine: digests, owners, licences and compiled-in paths."""
