"""Change the binaries themselves, on request: retargeting and private runtimes."""
