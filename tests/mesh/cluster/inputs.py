"""What a pod's spec asks the node for: the files of its volumes, and its variables."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from harness.bootstrap import Json

from .api import Api, path_of

# What a container without limits may use.
_NODE_RESOURCES = {"cpu": "2", "memory": str(8 << 30)}
_UNITS = {"": 1, "m": 0.001, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}


class NotYetError(Exception):
    """The pod needs something that does not exist, or not yet."""


class Inputs:
    """`pod` has its addresses in `status`. `unpack` puts an image's files into a directory."""

    def __init__(self, api: Api, pod: Json, unpack: Callable[[str, Path], None]) -> None:
        self._api, self._pod, self._unpack = api, pod, unpack

    def fill(self, volume: Json, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        if "image" in volume:
            self._unpack(volume["image"]["reference"], directory)
        for source in volume.get("projected", {}).get("sources", [volume]):
            for name, content in self._files(source):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_bytes(content)

    def variables(self, container: Json) -> dict[str, str]:
        values: dict[str, str] = {}
        for entry in container.get("env", []):
            if "valueFrom" in entry:
                values[entry["name"]] = self._value(entry["valueFrom"], container)
            else:
                values[entry["name"]] = expand(entry.get("value", ""), values)
        return values

    def _files(self, source: Json) -> Iterator[tuple[str, bytes]]:
        for kind in source.keys() & {"configMap", "secret"}:
            data = self._data(kind, source[kind])
            for item in source[kind].get("items") or [{"key": key, "path": key} for key in data]:
                yield item["path"], data[item["key"]]
        for item in source.get("downwardAPI", {}).get("items", []):
            yield item["path"], self._value(item, {}).encode()
        if token := source.get("serviceAccountToken"):
            yield token["path"], self._token(token).encode()

    def _data(self, kind: str, reference: Json) -> dict[str, bytes]:
        name = reference.get("secretName") or reference["name"]
        found = self._api.get(path_of(f"{kind.lower()}s", self._pod, name))
        if found is None and not reference.get("optional"):
            raise NotYetError(f"no {kind} {name}")
        decode: Callable[[str], bytes] = base64.b64decode if kind == "secret" else str.encode
        return {key: decode(value) for key, value in (found or {}).get("data", {}).items()}

    def _token(self, source: Json) -> str:
        metadata = self._pod["metadata"]
        spec = {
            "audiences": [source["audience"]] if "audience" in source else [],
            "expirationSeconds": source["expirationSeconds"],
            "boundObjectRef": {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]},
        }
        account = path_of("serviceaccounts", self._pod, self._pod["spec"]["serviceAccountName"])
        issued = self._api.create(f"{account}/token", {"spec": spec})
        if issued is None:
            raise NotYetError("no token")
        return str(issued["status"]["token"])

    def _value(self, source: Json, container: Json) -> str:
        match source:
            case {"secretKeyRef": reference}:
                return self._data("secret", reference)[reference["key"]].decode()
            case {"resourceFieldRef": {"resource": resource}}:
                kind, name = resource.split(".")
                amount = container.get("resources", {}).get(kind, {}).get(name, _NODE_RESOURCES[name])
                number = amount.rstrip("mKMGi")
                return str(max(1, round(float(number) * _UNITS[amount.removeprefix(number)])))
            case {"fieldRef": {"fieldPath": path}}:
                section, name, *key = re.split(r"\['|'\]", path)[0].split(".") + re.findall(
                    r"\['(.*)'\]", path
                )
                value = self._pod[section].get(name, {})
                if key:
                    return str(value.get(key[0], ""))
                if isinstance(value, dict):
                    return "\n".join(f"{label}={json.dumps(text)}" for label, text in sorted(value.items()))
                return str(value)
        raise AssertionError(f"unknown source: {source}")


def expand(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)
