"""What `matrix_online.sklearn.OnlinePCA` computes: NumPy in double precision, and no JAX call."""
