"""The command line: `python -m matrix_online`."""
