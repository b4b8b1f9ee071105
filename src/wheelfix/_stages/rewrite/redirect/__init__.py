"""Lead the shipped binaries from the paths that they were built with to the files that ship."""
