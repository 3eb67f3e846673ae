"""Gives each column a type that every one of its values fits."""
