"""The `gpu-encodings` command."""
