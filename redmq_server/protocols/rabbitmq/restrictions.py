"""Limits and operator policies, which a definitions file has inside other entries, as sections of their own."""

from typing import Any

from redmq_client.protocol.errors import Invalid


def lift_restrictions(sections: dict[str, list[Any]]) -> None:
    """Move them out of `parameters`, `vhosts` and `users`."""
    others = []
    for raw in sections["parameters"]:
        component = raw.get("component") if isinstance(raw, dict) else None
        if component not in ("operator_policy", "vhost-limits"):
            others.append(raw)
            continue
        place = {"vhost": raw["vhost"]} if "vhost" in raw else {}
        if not (value := _table(raw.get("value"), f"the value of the {component} {raw.get('name')!r:.80}")):
            continue
        if component == "operator_policy":
            sections["operator_policies"].append(value | place | {"name": raw.get("name")})
        else:
            sections["vhost_limits"] += _limits(value, place)
    sections["parameters"] = others
    for whose in ("vhost", "user"):
        for raw in sections[f"{whose}s"]:
            if isinstance(raw, dict) and raw.get("limits"):
                limits = _table(raw["limits"], f"the limits of {whose} {raw.get('name')!r:.80}")
                sections[f"{whose}_limits"] += _limits(limits, {whose: raw.get("name")})


def _limits(values: dict[str, Any], whose: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "value": value, **whose} for name, value in values.items()]


def _table(value: Any, what: str) -> dict[str, Any]:
    # RabbitMQ writes an empty table as an empty list.
    if not isinstance(value, dict) and value != []:
        raise Invalid(f"nothing was imported, because {what} must be a JSON object")
    return dict(value)
