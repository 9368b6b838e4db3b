"""What server and site say to each other inside the seal."""
