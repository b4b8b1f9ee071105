"""Find the wheel's target and its libraries, and decide which are vendored, shared or left out."""
