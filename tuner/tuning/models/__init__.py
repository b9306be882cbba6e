"""What a job does for a whole model, beyond tuning its calls."""
