"""Expressions, and their lowering to programs that both back ends run."""
