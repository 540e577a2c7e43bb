"""One source per file format."""
