"""Learners that play density matrices. Import them from `matrix_online` itself."""
