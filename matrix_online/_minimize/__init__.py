"""`minimize`, and its certificate."""
