"""--retarget: lower binaries to an older glibc, and make vendored GCC runtimes private."""
