"""Mathematics that the families of learners share."""
