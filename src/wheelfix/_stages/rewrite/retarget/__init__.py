"""Lowering binaries to an older glibc, and making a vendored runtime private. docs/retargeting.md has the design."""
