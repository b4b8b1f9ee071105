"""Facts from an ELF file, and edits to one."""
