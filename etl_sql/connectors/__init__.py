"""Data in and out. Connectors deal in local files, whatever the engine."""
