"""Vortex arrays and files."""
