"""`semcam serve`: many cameras in one process, their recordings, an HTTP API and a viewer."""
