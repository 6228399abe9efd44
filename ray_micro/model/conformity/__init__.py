"""Class conformity: whether a sample resembles the class that it is nearest to."""
