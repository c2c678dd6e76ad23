"""Spares planning for a statement that was asked before, perhaps with other literals.

Start with `cache.py`. `slots.py` takes the literals out of a text, `templates.py` plans what is
left, and `slot_values.py` computes the values that go back in.
"""
