"""Comparing what the release showed with what the new build shows. Additions are allowed."""

from collections.abc import Iterator

from .api import Json


def changes(then: Json, now: Json, path: str) -> Iterator[str]:
    """Every value that is gone or different. An object may have gained fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name in then:
            if name in now:
                yield from changes(then[name], now[name], f"{path} > {name}")
            else:
                yield f"{path} > {name} is gone"
    elif isinstance(then, list) and isinstance(now, list):
        if len(then) != len(now):
            yield f"{path} had {len(then)} items, and has {len(now)}"
            return
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from changes(*pair, f"{path} > {index}")
    elif then != now:
        yield f"{path} was {then!r:.120}, and is {now!r:.120}"


def shape(value: Json) -> Json:
    """A value's fields and their types, for comparing two runs whose ids and times differ."""
    if isinstance(value, dict):
        return {name: shape(field) for name, field in value.items()}
    if isinstance(value, list):
        return {"as a list": {"first item": shape(value[0])} if value else {}}
    names = {str: "a string", bool: "a boolean", int: "a number", float: "a number"}
    return names.get(type(value))
