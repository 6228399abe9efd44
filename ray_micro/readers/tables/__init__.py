"""The table reader that all tabular formats share, in three stages.

1. `parse` and the format modules produce a `ParsedTable`: a header and a preview of the rows.
2. `rules.infer_layout` turns that preview into a `Layout`, without side effects.
3. `matrix.apply_layout` reads the columns that the layout selects into an `Expression`. For a long
   table, `long.pivot.pivot_table` does.
"""
