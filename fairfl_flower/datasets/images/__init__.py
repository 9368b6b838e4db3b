"""Image files, found, decoded and brought to one shape."""
