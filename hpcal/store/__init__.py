"""Everything that touches a run's files."""
