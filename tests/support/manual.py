"""Finds the code in the README and the manual: fenced blocks, inline spans and the commands in both."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from support.paths import REPOSITORY

# This page is the binary's own `--help`, and `scripts/reference --check` keeps it so.
_HELP = REPOSITORY / "docs/reference/cli.md"
PAGES = [REPOSITORY / "README.md", *sorted(set(REPOSITORY.glob("docs/**/*.md")) - {_HELP})]
# The language of a span of code within a sentence.
INLINE = "inline"

_CODE = re.compile(
    r"^ *(?P<fence>```+|~~~+)(?P<language>.*)\n(?P<block>(?s:.*?))^ *(?P=fence)$|`(?P<span>[^`]+)`",
    re.MULTILINE,
)
# A command ends at a shell's operator, a comment, or a quote that was opened before it.
_COMMAND = re.compile(r"""(?<![\w./-])gpu-test +((?:'[^'\n]*'|"[^"\n]*"|[^'"\n|;&<>()#])+)""")


@dataclass(frozen=True)
class Code:
    place: str
    language: str
    text: str

    @property
    def commands(self) -> list[str]:
        """What follows `gpu-test` in each command, as a shell would be given it."""
        text = self.text.replace("\\\n", " ")
        if self.language == "console":
            text = "\n".join(re.findall(r"(?m)^\$ (.*)", text))
        elif self.language == "text":
            # Such a block is a log or a diagram.
            return []
        # A table escapes `|`, and Buildkite escapes `$`.
        text = text.replace("\\|", "|").replace("$$", "$")
        return [words.strip() for words in _COMMAND.findall(text)]


def code_in(page: Path, text: str | None = None) -> Iterator[Code]:
    """Yields the code of a page, or of a part of it that is given as `text`."""
    whole = page.read_text("utf-8")
    offset = 0 if text is None else whole.index(text)
    for match in _CODE.finditer(whole if text is None else text):
        line = whole.count("\n", 0, offset + match.start()) + 1
        place = f"{page.relative_to(REPOSITORY)}:{line}"
        if match["span"]:
            yield Code(place, INLINE, " ".join(match["span"].split()))
        else:
            yield Code(place, match["language"], textwrap.dedent(match["block"]))
