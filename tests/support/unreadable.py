"""Objects that an API server stores, and that Python's `json` cannot parse."""

import json
from contextlib import contextmanager


def nested(item, depth=9985):
    """The object's JSON, with managedFields that deep. Any writer may send them."""
    entry = {"manager": "deep", "operation": "Update", "apiVersion": item["apiVersion"], "fieldsType": "FieldsV1"}
    text = json.dumps(item | {"metadata": item["metadata"] | {"managedFields": [entry | {"fieldsV1": "DEEP"}]}})
    return text.replace('"DEEP"', '{"f:a":' * depth + "{}" + "}" * depth)


@contextmanager
def stored_nested(plane, path, item, *kubectl_flags):
    """Deletes it afterwards, since the tests' own client could not read a list that has it."""
    plane.kubectl("create", "--raw", path, "-f", "-", *kubectl_flags, stdin=nested(item))
    try:
        yield
    finally:
        plane.api.raw("DELETE", f"{path}/{item['metadata']['name']}")
