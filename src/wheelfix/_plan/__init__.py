"""The manifest of the finished wheel, and its execution."""
