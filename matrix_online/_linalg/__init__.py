"""Matrix numerics. Nothing here knows what a learner is."""
