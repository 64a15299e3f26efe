"""What every learner shares: the protocol, input checks, and the mixture over rates."""
