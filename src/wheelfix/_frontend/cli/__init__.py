"""The command line: arguments, settings, text and JSON."""
