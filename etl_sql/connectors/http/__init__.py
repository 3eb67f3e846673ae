"""Downloads a JSON API or a file by URL: all of it, or none."""
