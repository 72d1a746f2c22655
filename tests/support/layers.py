"""The rules for imports among modules. Each function returns a line for each violation."""

import re

from support.imports import Import, ModulePath


def between_children(imports: list[Import], parent: ModulePath = ()) -> dict[tuple[str, str], str]:
    """Maps each pair of different children of `parent` to one place where the first imports the second."""
    depth = len(parent)
    edges: dict[tuple[str, str], str] = {}
    for entry in imports:
        paths = (entry.importer, entry.imported)
        if all(path[:depth] == parent and len(path) > depth for path in paths):
            importer, imported = (path[depth] for path in paths)
            if importer != imported:
                edges.setdefault((importer, imported), entry.location)
    return edges


def cycles(imports: list[Import]) -> list[str]:
    """The imports between top-level modules that are part of a cycle."""
    edges = between_children(imports)

    def reachable_from(start: str) -> set[str]:
        reached = {start}
        while more := {imported for importer, imported in edges if importer in reached} - reached:
            reached |= more
        return reached

    return [
        f"{location}: `{importer}` imports `{imported}`, which leads back to it"
        for (importer, imported), location in edges.items()
        if importer in reachable_from(imported)
    ]


def rows_under(heading: str, markdown: str) -> dict[str, int]:
    """Maps each module in the first column of the section's first table to its row, from the top."""
    section = markdown.partition(f"\n{heading}\n")[2].partition("\n#")[0]
    table = section.partition("\n|")[2].partition("\n\n")[0]
    cells = re.findall(r"(?m)^\| *(`[^|]*)\|", table)
    return {
        name.removesuffix("/").removesuffix(".rs"): row
        for row, cell in enumerate(cells)
        for name in re.findall(r"`([^`]+)`", cell)
    }


def against_table(imports: list[Import], modules: set[str], rows: dict[str, int]) -> list[str]:
    """The table must list just the top-level modules, and each may import only from lower rows."""
    unknown = set(rows) - modules - {"main", "lib"}
    return [
        *(f"`{name}` is not in the table" for name in sorted(modules - set(rows))),
        *(f"`{name}` is in the table, but is no module" for name in sorted(unknown)),
        *(
            f"{location}: `{importer}` imports `{imported}`, which is not below it"
            for (importer, imported), location in between_children(imports).items()
            if {importer, imported} <= set(rows) and rows[imported] <= rows[importer]
        ),
    ]


def between_siblings(imports: list[Import], parent: str, exempt: str = "") -> list[str]:
    """No child of `parent` may import another child, unless the importer is `exempt`."""
    return [
        f"{location}: `{parent}/{importer}` imports its sibling `{imported}`"
        for (importer, imported), location in between_children(imports, (parent,)).items()
        if importer != exempt
    ]
