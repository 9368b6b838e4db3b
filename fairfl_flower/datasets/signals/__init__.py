"""Signal files, decoded and brought to one form."""
