"""cltune."""
