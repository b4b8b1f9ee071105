"""Find the wheel's target and its libraries, and decide which are copied, shared or left out."""
