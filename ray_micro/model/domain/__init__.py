"""The fitted state of a model for one domain: a platform or lab, with its own unit."""
