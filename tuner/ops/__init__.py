"""The operators: problems, references and kernel families."""
