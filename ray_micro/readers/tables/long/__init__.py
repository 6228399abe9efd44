"""Long (tidy) tables, which have one row for each sample and gene.

`inference` finds the candidate columns of a `schemas.LongSchema` in the preview. `pivot` selects
among them once every row is read, because a sorted table's preview may hold only one sample.
"""
