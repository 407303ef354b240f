"""Users' files of numbers. A reader raises ValueError, to which its caller adds the file."""
