"""Select and validate Lightning loggers and callbacks."""
