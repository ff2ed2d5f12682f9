"""A user's arguments, in any form, read as the rows and labels of `_data`."""
