"""The pieces of an HTML page. All text enters through `tag` or a chart, which escape it."""

from collections.abc import Iterable, Sequence
from html import escape

FLAG = "▼"  # at the end of a cell, it marks that cell

# Every rule is under one class, so that a notebook's own style is left alone.
STYLE = """<style>
.sa-audit { max-width: 860px; margin: 0 auto; padding: 8px 24px 24px; background: #fff;
  color: #1c2128; font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
.sa-audit h1 { margin: 0.3em 0 0; font-size: 1.6em }
.sa-audit h1 + p { margin-top: 0 }
.sa-audit h2 { margin: 1.2em 0 0.5em; border-bottom: 1px solid #d0d7de; font-size: 1.25em }
.sa-audit h3 { margin: 1.6em 0 0.4em; font-size: 1em }
.sa-audit .verdict { padding: 2px 16px; border-left: 5px solid #1f5fa8; background: #eef4fb }
.sa-audit .verdict.leak { border-color: #b3261e; background: #fcefee }
.sa-audit .headline { font-size: 1.2em; font-weight: 600 }
.sa-audit .small { color: #57606a; font-size: 13px }
.sa-audit .scroll { overflow-x: auto }
.sa-audit table { width: 100%; border-collapse: collapse; font-size: 13px;
  font-variant-numeric: tabular-nums; overflow-wrap: normal }
.sa-audit th, .sa-audit td { padding: 3px 8px; border-bottom: 1px solid #e1e4e8; text-align: left }
.sa-audit th { background: #f6f8fa }
.sa-audit svg { display: block; width: 100%; margin: 12px 0; break-inside: avoid }
.sa-audit pre { padding: 12px; background: #f6f8fa; font-size: 13px; white-space: pre-wrap }
.sa-audit .verdict p { margin: 8px 0 }
.sa-audit .cards { display: flex; flex-wrap: wrap; gap: 12px; margin: 12px 0 }
.sa-audit .card { flex: 1 1 200px; padding: 8px 12px; border: 1px solid #d0d7de; font-size: 13px }
.sa-audit .card h2 { margin: 0; border: 0; color: #57606a; font-size: 13px }
.sa-audit .card p { margin: 4px 0 }
.sa-audit .card .figure { margin: 0; font-size: 24px; font-weight: 600 }
.sa-audit .flag { color: #b3261e; font-weight: 600 }
.sa-audit details { padding: 6px 0; border-bottom: 1px solid #d0d7de }
.sa-audit summary { cursor: pointer; font-weight: 600 }
.sa-audit details:first-of-type { margin-top: 16px; border-top: 1px solid #d0d7de }
@media print {
  .sa-audit { max-width: none; padding: 0; font-size: 13px; print-color-adjust: exact }
  .sa-audit details::details-content { content-visibility: visible }
  .sa-audit summary { list-style: none; font-size: 1.25em }
  .sa-audit .scroll { overflow-x: visible }
  .sa-audit tr, .sa-audit .card, .sa-audit .verdict { break-inside: avoid }
  .sa-audit h2, .sa-audit h3, .sa-audit summary { break-after: avoid }
}
</style>"""


def tag(name: str, words: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' * bool(kind)
    return f"<{name}{attribute}>{escape(words)}</{name}>"


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(tag('li', item) for item in items)}</ul>"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header, which is repeated on each printed page."""
    head = "".join(tag("th", cell) for cell in rows[0])
    body = ("".join(tag("td", c, "flag" * c.endswith(FLAG)) for c in row) for row in rows[1:])
    return (
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead>'
        f"{''.join(f'<tr>{row}</tr>' for row in body)}</table></div>"
    )


def card(title: str, figure: str, *lines: str) -> str:
    parts = [tag("h2", title), tag("p", figure, "figure"), *(tag("p", s) for s in lines if s)]
    return f'<div class="card">{"".join(parts)}</div>'


def folded(title: str, parts: Iterable[str]) -> str:
    """A section that opens on a click, and in print. With no parts, there is none."""
    content = "\n".join(parts)
    return content and f"<details>{tag('summary', title)}\n{content}</details>"
