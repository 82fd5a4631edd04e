"""Earlier import paths, which stay."""
