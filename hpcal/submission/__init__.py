"""Calibrations as Slurm jobs. This file imports nothing, so that the command line starts fast."""
