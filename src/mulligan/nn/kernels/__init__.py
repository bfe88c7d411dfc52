"""Compiled kernels. Each is tested equal to a plain torch or NumPy form."""
