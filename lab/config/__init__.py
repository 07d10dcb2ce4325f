"""Convert command lines and YAML files to frozen, validated configs."""
