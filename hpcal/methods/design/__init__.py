"""Choosing runs for what they will teach (Reichelt et al. 2024). Points are standardised."""
