"""check: the release gate for a wheel as it stands."""
