"""check --load: a real loader binds every symbol of a wheel, and runs none of its code."""
