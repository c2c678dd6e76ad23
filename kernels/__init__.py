"""CUDA C++ headers, compiled at run time. This file lets `importlib.resources` find them."""
