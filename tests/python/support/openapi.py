"""Checks real exchanges against docs/openapi.yaml."""

import json
import re

import yaml
from jsonschema import Draft202012Validator

from command import ROOT

DOCUMENT = yaml.safe_load((ROOT / "docs" / "openapi.yaml").read_text())
METHODS = ("get", "put", "post", "delete", "patch")
OPERATIONS = {
    (method.upper(), template): item[method]
    for template, item in DOCUMENT["paths"].items()
    for method in METHODS
    if method in item
}
STATUSES_OF_ANY_ROUTE = (400, 408, 413, 429, 431, 503)


def closed(node):
    """A copy in which an object with required keys may have only those listed, so none goes undescribed."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    is_complete = node.get("type") == "object" and "properties" in node and "required" in node
    return ({"unevaluatedProperties": False} if is_complete else {}) | {k: closed(v) for k, v in node.items()}


COMPONENTS = closed(DOCUMENT["components"])


def check(instance, schema):
    Draft202012Validator(closed(schema) | {"components": COMPONENTS}).validate(instance)


def resolved(node):
    if "$ref" not in node:
        return node
    _, _, section, name = node["$ref"].split("/")
    return DOCUMENT["components"][section][name]


def template_of(method, path):
    bare = path.partition("?")[0]
    (template,) = (
        t for m, t in OPERATIONS if m == method and re.fullmatch(re.sub(r"\{\w+}", "[^/]+", t), bare)
    )
    return template


def validate_request(method, path, message):
    body = OPERATIONS[method, template_of(method, path)]["requestBody"]
    check(message, resolved(body)["content"]["application/json"]["schema"])


def validate(method, path, status, headers, body):
    """Returns the described case that the reply is: its method, path template and status or "default"."""
    template = template_of(method, path)
    responses = OPERATIONS[method, template]["responses"]
    case = str(status) if str(status) in responses or status not in STATUSES_OF_ANY_ROUTE else "default"
    assert case in responses, f"{method} {template} has no {status}: {body[:200]}"
    response = resolved(responses[case])
    for name, header in response.get("headers", {}).items():
        assert name in headers or not header.get("required"), f"{name} is missing"
    if "content" not in response:
        assert not body
    elif schema := response["content"][headers["Content-Type"].partition(";")[0]].get("schema"):
        check(json.loads(body) if "json" in headers["Content-Type"] else body.decode(), schema)
    return method, template, case
