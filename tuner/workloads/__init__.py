"""Files and names to lists of problems."""
