"""Old systems from conda-forge, and the virtual environments in which a wheel is run."""
