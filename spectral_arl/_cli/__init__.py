"""The spectral-arl command.

`main.py` parses the command line. Each module of commands has a `register` function, which adds
them to the parser: `machine`, `learn`, `adapt`, `transform`, `audit`, `certify` and `sites`.

The other modules serve those. `options` and `model_options` define shared flags, and `printing`
writes the output. `source` opens a table, and `reading` gives its columns their roles. From those,
`training_rows` makes the arguments of a fit, and `new_rows` the input of a saved model.
"""
