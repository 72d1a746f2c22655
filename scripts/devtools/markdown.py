"""Reads the headings and the links of Markdown files, as GitHub does."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

_LINK = re.compile(r"""\]\(([^)\s]+)[^)]*\)|^\[[^]^]+\]: +(\S+)|\b(?:src|href)="([^"]+)["]""")


def headings(file: Path) -> dict[str, str]:
    """Maps each heading's anchor to its title."""
    found: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for _, line in _prose(file):
        if match := re.match(r"#{1,6} +(.*?) *$", line):
            title = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", match[1])
            anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            found[f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor] = title
            seen[anchor] += 1
    return found


def broken_links(file: Path) -> Iterator[str]:
    """A line for each relative link that leads to no file, or to no heading."""
    for number, line in _prose(file):
        for match in _LINK.finditer(re.sub(r"`[^`]*`", "", line)):
            link = match[1] or match[2] or match[3]
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            target = file.parent / unquote(url.path) if url.path else file
            if not target.exists():
                yield f"{file}:{number}: {link}: there is no such file"
            elif url.fragment and target.suffix == ".md" and url.fragment not in headings(target):
                yield f"{file}:{number}: {link}: there is no such heading"


def _prose(file: Path) -> Iterator[tuple[int, str]]:
    """The lines outside blocks of code, with their numbers."""
    is_code = False
    for number, line in enumerate(file.read_text("utf-8").splitlines(), start=1):
        if line.lstrip().startswith("```"):
            is_code = not is_code
        elif not is_code:
            yield number, line
