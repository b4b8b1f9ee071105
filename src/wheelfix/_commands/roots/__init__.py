"""Bare root file systems with an old glibc, made from conda-forge's packages. `test` and `check --load` use them."""
