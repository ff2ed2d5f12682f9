"""Tables in files, as people really save them. Nothing is dropped or retyped without a note."""
