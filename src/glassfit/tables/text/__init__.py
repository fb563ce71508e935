"""Free text: telling it from labels and identifiers, and reading it as weighted terms."""
