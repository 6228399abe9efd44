"""The report sections of the tasks that give one score."""
