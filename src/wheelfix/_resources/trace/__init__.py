"""--trace: `observe` runs the wheel's tests under a preloaded tracer, and `trace` turns its log into options."""
