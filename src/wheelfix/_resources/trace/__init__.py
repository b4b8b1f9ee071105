"""--trace: run the wheel, and ship what it opens."""
