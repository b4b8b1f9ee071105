"""Read ELF files, edit them, and verify the edits.

Reading starts at `facts.read_elf`, and editing at `patch.Patcher`.
"""
