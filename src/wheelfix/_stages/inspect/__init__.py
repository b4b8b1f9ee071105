"""Read what the later stages need from the build machine: digests, packages, licence texts and samples of code."""
