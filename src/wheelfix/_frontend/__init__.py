"""The API, the command line and the build hooks: the only code that reads settings, prints or exits."""
