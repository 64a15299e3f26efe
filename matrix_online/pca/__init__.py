"""Streaming PCA. Import `StreamingPCA` from `matrix_online` itself."""
