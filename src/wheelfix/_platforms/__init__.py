"""glibc and musl: how to tell them apart, their tags, their search rules and their tables."""
