"""Each module here has a list `ROWS`, which the command finds by itself."""
