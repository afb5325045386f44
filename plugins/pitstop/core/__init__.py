"""Pure decisions over typed data. Nothing here does I/O or reads the clock."""
