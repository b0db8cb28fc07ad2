"""A table of texts as Markdown and as LaTeX."""

from collections.abc import Sequence

# A header, and then the rows.
Table = Sequence[Sequence[object]]

_IN_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {sign: f"${sign}$" for sign in "<>|"}
    | {"[": "{[}", "*": "{*}", "→": r"$\to$", "±": r"$\pm$"}
)


def markdown(table: Table) -> str:
    header, *rows = table
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(escaped(str(cell)) for cell in line)} |" for line in lines)


def escaped(text: str) -> str:
    """The text with Markdown's special characters escaped."""
    return "".join(f"\\{sign}" if sign in "\\|<>*`[]&" else sign for sign in text)


def latex(table: Table) -> str:
    """It needs the package booktabs."""
    header, *rows = (
        " & ".join(str(cell).translate(_IN_LATEX) for cell in line) + r" \\" for line in table
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
    lines = begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"
    return "\n".join(lines)
