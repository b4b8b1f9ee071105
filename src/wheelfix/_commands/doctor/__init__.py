"""doctor and lddtree: one file, loaded in thought exactly as this machine would load it."""
