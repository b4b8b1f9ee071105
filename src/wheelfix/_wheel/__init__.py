"""Read and write wheels: the zip, install locations, WHEEL and RECORD."""
