"""Observations, and the summaries through which the model is compared with them."""
