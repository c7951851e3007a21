"""The database, recordings and retention."""
