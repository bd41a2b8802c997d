"""A bundle as a file of plain data, for those who describe or rewrite one without a device."""
