"""Tables that read well in a terminal and are Markdown too."""


def print_table(head: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    for first, *others in (head, ["-" * width for width in widths], *rows):
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        print(f"| {first.ljust(widths[0])} | {' | '.join(cells)} |")
    print()
