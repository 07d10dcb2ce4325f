"""The text, figures and files that present the analysis of a study."""
