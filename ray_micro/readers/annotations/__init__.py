"""Sample annotations: joining sample tables, labels, and patient and batch detection."""
