"""A linear model as a formula: in the report, as a table, and as a script that needs no Python."""
