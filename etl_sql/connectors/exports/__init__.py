"""Rows out to files, with every value as it is or else a refusal. The way in is `write.write_file`."""
