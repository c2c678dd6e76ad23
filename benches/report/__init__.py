"""The results page and its charts, from pytest-benchmark's JSON."""
