"""Redirect the shipped binaries' file accesses from the build machine's paths to the copies in the wheel.

`signatures` says how each function is wrapped, `build` compiles the redirector from c/, `rebind` binds the binaries'
imports to it, and `table` writes the path mappings into it.
"""
