"""Read ELF files, edit them, and verify the edits."""
