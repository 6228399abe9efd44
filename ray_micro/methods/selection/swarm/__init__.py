"""The particle-genetic swarm and its rough-set fitness."""
