"""Makes Markdown tables from descriptions that were written as plain text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from devtools import markdown, paths
from devtools.commands import Failure


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(_linked(cell).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(columns), "|---" * len(columns) + "|", *map(line, rows)])


def _linked(text: str) -> str:
    """Makes each `docs/folder/page.md#anchor` a link, with the heading there as its text."""

    def link(match: re.Match[str]) -> str:
        page = paths.REPOSITORY / "docs" / match[1]
        anchor = match[2]
        headings = markdown.headings(page) if page.exists() else {}
        title = headings.get(anchor) if anchor else next(iter(headings.values()), None)
        if title is None:
            raise Failure(f"a description names {match[0]}, which is not there: {text}")
        return f"[{title}](../{match[0].removeprefix('docs/')})"

    return re.sub(r"\bdocs/([\w/-]+\.md)(?:#([\w-]+))?", link, text)
