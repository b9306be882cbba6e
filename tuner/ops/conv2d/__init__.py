"""The conv2d operator."""
