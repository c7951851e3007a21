"""The camera daemon: a live source, a sensor and a transport, kept running."""
