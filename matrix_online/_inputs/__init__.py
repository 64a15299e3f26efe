"""From what users bring to arrays. Nothing here knows a learner."""
