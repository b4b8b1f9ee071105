"""Old sysroots from conda-forge, and the virtual environments in which a wheel is run."""
