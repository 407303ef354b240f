"""The job file: what to calibrate, against what, and how."""
