"""Load users' Python files and notebook classes, and track the files that they depend on."""
