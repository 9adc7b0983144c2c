"""The changes between two OpenAPI documents that could break a client of the first."""

from collections.abc import Iterator

from .api import Json

LOWER_BOUNDS = ("minimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "maxLength", "maxItems")


def breaking_changes(then: Json, now: Json) -> Iterator[str]:
    old, new = operations(then), operations(now)
    for route, operation in old.items():
        if route in new:
            yield from in_operation(operation, new[route], route)
        else:
            yield f"{route} is gone"


def operations(document: Json) -> dict[str, Json]:
    """Each operation by its route, with every schema written out in place."""

    def inline(value: Json, within: frozenset[str] = frozenset()) -> Json:
        if isinstance(value, list):
            return [inline(item, within) for item in value]
        if not isinstance(value, dict):
            return value
        if name := value.get("$ref", "").rpartition("/")[2]:
            return {} if name in within else inline(document["components"]["schemas"][name], within | {name})
        return {key: inline(field, within) for key, field in value.items()}

    paths = inline(document["paths"])
    return {f"{method.upper()} {path}": paths[path][method] for path in paths for method in paths[path]}


def in_operation(then: Json, now: Json, route: str) -> Iterator[str]:
    yield from in_schema(request_of(then), request_of(now), route, is_request=True)
    for status, response in then["responses"].items():
        if status not in now["responses"]:
            yield f"{route} no longer answers {status}"
            continue
        for media_type, content in response.get("content", {}).items():
            path, new = f"{route} > {status}", now["responses"][status].get("content", {})
            if media_type in new:
                schemas = content.get("schema", {}), new[media_type].get("schema", {})
                yield from in_schema(*schemas, path, is_request=False)
            else:
                yield f"{path} is no longer {media_type}"


def request_of(operation: Json) -> Json:
    """An operation's parameters and its body, as the fields of one object."""
    parts = {each["name"]: each for each in operation.get("parameters", [])}
    if body := operation.get("requestBody"):
        parts["body"] = {**body, **next(iter(body["content"].values()))}
    return {
        "properties": {name: part.get("schema", {}) for name, part in parts.items()},
        "required": [name for name, part in parts.items() if part.get("required")],
    }


def in_schema(then: Json, now: Json, path: str, *, is_request: bool) -> Iterator[str]:
    """Each form that a value could take must match one that it can take now."""
    old_forms, new_forms = forms(then), forms(now)
    for old in old_forms:
        candidates = [new for new in new_forms if new.get("type") in (old.get("type"), None)]
        found = [list(in_form(old, new, path, is_request=is_request)) for new in candidates]
        if found:
            yield from min(found, key=len)
        elif is_request:
            yield f"{path} no longer takes {old.get('type', 'anything')}"
    if not is_request and (types := {old.get("type") for old in old_forms}) != {None}:
        yield from (
            f"{path} may now be {new.get('type')}" for new in new_forms if new.get("type") not in types
        )


def forms(schema: Json) -> list[Json]:
    """The alternatives that a schema allows, each with a single type."""
    if "oneOf" in schema:
        return [form for choice in schema["oneOf"] for form in forms(choice)]
    types = schema.get("type")
    return [{**schema, "type": each} for each in types] if isinstance(types, list) else [schema]


def in_form(then: Json, now: Json, path: str, *, is_request: bool) -> Iterator[str]:
    for name, field in then.get("properties", {}).items():
        if name in now.get("properties", {}):
            yield from in_schema(field, now["properties"][name], f"{path} > {name}", is_request=is_request)
        else:
            yield f"{path} > {name} is gone"
    for inner in ("items", "additionalProperties"):
        if isinstance(then.get(inner), dict):
            yield from in_schema(then[inner], now.get(inner) or {}, path, is_request=is_request)
    if "enum" in now:
        yield from (
            f"{path} lost the value {each}" for each in then.get("enum", []) if each not in now["enum"]
        )

    required_then, required_now = set(then.get("required", [])), set(now.get("required", []))
    if not is_request:
        yield from (f"{path} > {name} may now be missing" for name in sorted(required_then - required_now))
        return
    yield from (f"{path} > {name} is now required" for name in sorted(required_now - required_then))
    for bound in now.keys() & {*LOWER_BOUNDS, *UPPER_BOUNDS}:
        sign = 1 if bound in LOWER_BOUNDS else -1
        if bound not in then or sign * now[bound] > sign * then[bound]:
            yield f"{path} has a tighter {bound}: {now[bound]}"
