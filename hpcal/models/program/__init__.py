"""A model that is a program of its own."""
