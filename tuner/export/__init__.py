"""A table, or the trials behind it, in the form that another program reads."""
