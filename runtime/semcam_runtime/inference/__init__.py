"""Server-side engine wrappers."""
