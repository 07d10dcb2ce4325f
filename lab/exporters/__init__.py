"""Export a trained model in transformers' format or in the lab's format."""
