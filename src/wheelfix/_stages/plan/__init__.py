"""Plan the output: each file's place, name and ELF edit, and the manifest. Nothing here reads the disk."""
