"""test: run a wheel on the oldest system that it claims."""
