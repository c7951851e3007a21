"""Background models and camera stabilization."""
