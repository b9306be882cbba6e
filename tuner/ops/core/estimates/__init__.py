"""What families' estimates and shortlists are made of."""
