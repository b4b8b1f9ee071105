"""One module or package for each command. Each composes stages."""
