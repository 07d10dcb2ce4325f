"""Send the history of a run to Lightning loggers, such as W&B and MLflow."""
