"""A wheel as a zip: reading, writing, install locations, WHEEL and RECORD."""
