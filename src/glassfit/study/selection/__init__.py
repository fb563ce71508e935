"""Model selection: candidates, cross-validation and ties."""
