"""Compare pictures of an object with its first, to undo drift and to find the object again."""
