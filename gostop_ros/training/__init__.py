"""Train the policies and the tracker network."""
