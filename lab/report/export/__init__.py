"""The output formats of a report: HTML, CSV, JSON, Markdown, LaTeX and TensorBoard."""
