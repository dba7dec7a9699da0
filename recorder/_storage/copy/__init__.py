"""Write a new run from old ones: whole, in part, or rescued from damaged files."""
