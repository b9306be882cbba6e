"""The matmul operator."""
