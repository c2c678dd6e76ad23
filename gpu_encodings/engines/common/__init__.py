"""What DuckDB and Polars agree on, and our own plans do otherwise."""
