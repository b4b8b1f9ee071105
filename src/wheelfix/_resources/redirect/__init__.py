"""Lead the shipped binaries' file accesses to the wheel's copies."""
