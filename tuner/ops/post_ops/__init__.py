"""Element-wise expressions that a product computes of its result, before that goes to memory."""
