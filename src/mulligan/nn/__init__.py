"""Neural network components that several agents share."""
