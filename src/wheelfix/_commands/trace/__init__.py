"""--trace: run the input wheel's tests on this machine, and ship what its binaries open."""
