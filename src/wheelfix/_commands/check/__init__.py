"""check: the release gate, which judges a wheel without changing it."""
