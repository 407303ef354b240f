"""Statistics that judge a posterior. They know nothing of runs or files."""
