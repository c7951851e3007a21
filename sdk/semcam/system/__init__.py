"""Host facilities: board detection, power meters, files and logging."""
