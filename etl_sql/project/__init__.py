"""From the files on disk to a Project."""
