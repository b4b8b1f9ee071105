"""Lower binaries to an older glibc. docs/guides/retargeting.md has the design."""
