"""What is made of a stored run: figures, comparisons, exports and the report. It only reads."""
