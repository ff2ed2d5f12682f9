"""Read files and data frames as rows of numbers.

`sources/` yields a table's columns. `TableLayout.learn` chooses a `Field` of `columns/` for each,
and `TableLayout.encode` turns the columns into rows. `text/` parses numbers and dates.
"""
