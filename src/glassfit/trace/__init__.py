"""What a fit records about itself."""
