"""The page on the keys of gpu-test.yml, from its JSON Schema."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from devtools.commands import Failure
from devtools.reference.tables import table

Schema = dict[str, Any]

_TOP = "The top level"
_SUITE = "A suite"


def blocks(schema: Schema) -> Iterator[str]:
    maps: dict[str, Schema] = {"#": schema}
    maps.update({f"#/definitions/{name}": value for name, value in schema["definitions"].items()})
    top = schema["properties"]
    suite = schema["definitions"]["Suite"]["properties"]
    shared = {key: value for key, value in top.items() if suite.get(key) == value}
    titles = {"#": _TOP, "#/definitions/Suite": _SUITE}
    _name_maps_in(shared | top, "", maps, titles)

    yield "# The keys of gpu-test.yml"
    yield "[The config file](config-file.md) explains how values are written, and which one wins."
    for title, keys in (_TOP, top), (_SUITE, suite):
        yield f"## {title}"
        yield _table({key: value for key, value in keys.items() if key not in shared}, titles)
    yield "## At every level"
    yield "The top level, a platform, a suite and a variant may all set these."
    yield _table(shared, titles)
    for reference, title in list(titles.items())[2:]:
        yield f"## {title}"
        if "description" in maps[reference]:
            yield maps[reference]["description"]
        yield _table(maps[reference]["properties"], titles)


def _name_maps_in(keys: Schema, path: str, maps: dict[str, Schema], titles: dict[str, str]) -> None:
    """Adds to `titles` a title for each nested map: the path of the key that holds the map."""
    for key, value in keys.items():
        for part in _parts(value):
            reference = part.get("$ref")
            if reference and reference not in titles:
                titles[reference] = f"`{path}{key}`"
                _name_maps_in(maps[reference]["properties"], f"{path}{key}.", maps, titles)


def _parts(schema: Schema) -> Iterator[Schema]:
    """Yields a schema and all schemas nested in it, without following any `$ref`."""
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for part in [*schema.get("anyOf", []), *schema.get("allOf", []), *inner]:
        if isinstance(part, dict):
            yield from _parts(part)


def _table(keys: Schema, titles: dict[str, str]) -> str:
    undescribed = [key for key, value in keys.items() if "description" not in value]
    if undescribed:
        hint = "give it a doc comment in crates/gpu-test/src/config"
        raise Failure(f"the key `{undescribed[0]}` has no description", hint)
    rows = (
        (f"`{key}`", _value(value, titles), value["description"]) for key, value in keys.items()
    )
    return table(["key", "value", "meaning"], rows)


def _value(schema: Schema, titles: dict[str, str]) -> str:
    """Describes the forms that a key's value can take. The result is empty for plain text."""
    parts = list(_parts(schema))
    words = [word for part in parts for word in part.get("enum", [])]
    forms = [f"`{word if isinstance(word, str) else json.dumps(word)}`" for word in words]
    forms += ["a whole number" for part in parts if part.get("type") == "integer"]
    is_list = any(part.get("type") == "array" for part in parts)
    if is_list and any("$ref" in part for part in parts):
        forms.append("text")
    for title in (titles[part["$ref"]] for part in parts if "$ref" in part):
        anchor = title.lower().replace("`", "").replace(".", "").replace(" ", "-")
        forms.append(f"[{'a map' if '`' in title else title.lower()}](#{anchor})")
    text = ", ".join(dict.fromkeys(forms))
    if "additionalProperties" in schema:
        return f"by name: {text}" if text else "by name"
    if is_list:
        return f"one or a list: {text}" if text else "one or a list"
    return text
