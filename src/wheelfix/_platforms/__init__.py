"""What each platform provides: glibc and musl, manylinux and musllinux tags, system libraries, and Python builds."""
