"""What a learner is."""
