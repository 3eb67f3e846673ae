"""Reads data files into tables: as their authors meant them, or not at all."""
