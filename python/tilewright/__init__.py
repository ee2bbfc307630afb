"""A tensor-program compiler and auto-tuner."""
