"""Runs the real kernels without a GPU, for tests."""
