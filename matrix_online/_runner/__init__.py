"""Long sequences: `run` and `simulate`, for any learner of the protocol."""
