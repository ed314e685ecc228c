"""Finding similar parts and duplicates in a library."""
