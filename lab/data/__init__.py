"""Convert users' files to tokens: readers, splits, tokenizers and their cache."""
