"""A Griffe extension that shows each numpydoc parameter in the reference as it was written.

Griffe guesses defaults, and guesses wrongly: it takes the first of several choices, and gives all
the names of one entry the default of the first. It also rewrites a type such as "shape (n,)" as a
Python expression. The signature above each list has the true defaults, so none is shown here.
"""

import re

import griffe

ENTRY = re.compile(r"^(\w+(?:, \w+)*)(?: : (.*))?$", re.MULTILINE)
PARAMETERS = re.compile(r"Parameters\n-+\n(.*?)(?=\n\n[\w ]+\n-+|\Z)", re.DOTALL)


class ParametersAsWritten(griffe.Extension):
    def on_object(self, *, obj: griffe.Object, **_) -> None:
        if not obj.docstring or not (written := PARAMETERS.search(obj.docstring.value)):
            return
        for section in obj.docstring.parsed:
            if section.kind is griffe.DocstringSectionKind.parameters:
                descriptions = {entry.name: entry.description for entry in section.value}
                section.value = [
                    griffe.DocstringParameter(
                        names,
                        annotation=kind or None,
                        description=descriptions[names.split(", ")[0]],
                    )
                    for names, kind in ENTRY.findall(written[1])
                ]
