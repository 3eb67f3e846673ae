"""The commands that do not build: a file for each."""
