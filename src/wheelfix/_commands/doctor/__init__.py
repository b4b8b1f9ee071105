"""doctor and lddtree: simulate how this machine's loader loads one file."""
