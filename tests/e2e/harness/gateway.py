"""A stand-in for Envoy Gateway: it turns manifests into the Envoy config that its controller would."""

import copy
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from .authentication import jwt_authn
from .bootstrap import Bootstrap, Json, http_filter
from .command import render
from .manifests import (
    IMAGE,
    RBAC,
    RETRIES,
    TYPE,
    plugin_config,
    render_arguments,
    resources,
    set_route_defaults,
    spare_wiring,
    specs,
    strip_wiring,
)
from .paths import MODULE
from .script import Reply
from .upstream import Upstream

# The flags that name the Gateway and its one listener, and that listener's name in Envoy.
GATEWAY_FLAGS = ("--gateway", "eg", "--listener", "http")
_LISTENER = "default/eg/http"
# The name of the provider in the SecurityPolicy.
JWT_PROVIDER = "accounts"
# The gateway's own rate limit admits one request an hour under this path.
RATIONED_PATH = "/rationed"
# The header in which it gives the service a credential.
CREDENTIAL = "x-service-credential"
# The response header that the Gateway's own EnvoyExtensionPolicy adds, if it has one.
OWN_EXTENSION = "x-own-extension"

_EXTENSIONS = f"{TYPE}envoy.extensions"
_RATE_LIMIT = http_filter("local_ratelimit", "LocalRateLimit", stat_prefix="gateway")
_INJECTOR = http_filter(
    "credential_injector",
    "CredentialInjector",
    overwrite=True,
    credential={
        "name": "envoy.http.injected_credentials.generic",
        "typed_config": {
            "@type": f"{_EXTENSIONS}.http.injected_credentials.generic.v3.Generic",
            "credential": {"name": "credential"},
            "header": CREDENTIAL,
        },
    },
)


@functools.cache
def module_server() -> Upstream:
    """The controller's server of pulled modules. It lasts as long as the tests do."""
    return Upstream().__enter__()


@dataclass(frozen=True)
class Gateway:
    """A `Setup.edit`. Each plugin is fetched, has its own `vm_id` and no FAIL_RELOAD, and is on per route."""

    # The `spec` of the GatewayClass's EnvoyProxy.
    class_proxy: Json = field(default_factory=dict)
    # The module in each image.
    images: Mapping[str, Path] = field(default_factory=lambda: {IMAGE: MODULE})
    # False for a Kubernetes that drops image volumes.
    has_image_volumes: bool = True
    # Whether an older EnvoyExtensionPolicy targets the Gateway.
    has_own_policy: bool = False
    # That of the one HTTPRoute. The Gateway's is "default".
    route_namespace: str = "default"
    # More flags for `render gateway`.
    flags: tuple[str, ...] = ()

    def __call__(self, bootstrap: Bootstrap) -> None:
        manifests = render("gateway", *render_arguments(bootstrap), *GATEWAY_FLAGS, *self.flags)
        with spare_wiring(bootstrap):
            bootstrap.clusters += self.translate(bootstrap, resources(manifests))

    def translate(self, bootstrap: Bootstrap, applied: list[Json]) -> list[Json]:
        """Rebuilds the bootstrap from the resources. No cluster of theirs goes by CDS."""
        strip_wiring(bootstrap)
        proxy = self.envoy_proxy(applied)
        _set_defaults(bootstrap)
        self._set_filters(bootstrap, proxy, self._attach(bootstrap, specs(applied, "EnvoyExtensionPolicy")))

        del bootstrap.document["stats_config"], bootstrap.document["bootstrap_extensions"]
        merged = yaml.safe_load(proxy.get("bootstrap", {}).get("value", "{}"))
        static = merged.pop("static_resources", {})
        bootstrap.document |= merged
        bootstrap.clusters += static.get("clusters", [])
        bootstrap.listeners += static.get("listeners", [])

        for policy in specs(applied, "EnvoyPatchPolicy"):
            is_merged = self.class_proxy.get("mergeGateways")
            if policy["targetRef"]["kind"] == ("GatewayClass" if is_merged else "Gateway"):
                _patch_listener(bootstrap.listener, policy["jsonPatches"])
                bootstrap.listeners += _added_listeners(policy["jsonPatches"])
        self._mount_module(bootstrap.document, proxy)
        return []

    def envoy_proxy(self, applied: list[Json]) -> Json:
        """The settings in force, if the Gateway names whichever EnvoyProxy is among the resources."""
        own = next(iter(specs(applied, "EnvoyProxy")), None)
        if own is None or self.class_proxy.get("mergeGateways"):
            return self.class_proxy
        return _merged(self.class_proxy, own) if own.get("mergeType") == "StrategicMerge" else own

    def pod_template(self, applied: list[Json]) -> Json:
        """What a running pod cannot change."""
        proxy = self.envoy_proxy(applied)
        return {"bootstrap": proxy.get("bootstrap"), **_deployment(proxy)}

    def _attach(self, bootstrap: Bootstrap, policies: list[Json]) -> list[Json]:
        """The policies that take effect. One whose image cannot be pulled makes its routes fail instead."""

        def finds_target(policy: Json) -> bool:
            if policy["targetRefs"][0]["kind"] == "HTTPRoute":
                return bool(policy["namespace"] == self.route_namespace)
            return policy["namespace"] == "default" and not self.has_own_policy

        attached = [policy for policy in policies if finds_target(policy)]
        if self.has_own_policy and all("mergeType" in policy for policy in attached):
            for route in bootstrap.routes:
                route["response_headers_to_add"] = [{"header": {"key": OWN_EXTENSION, "value": "1"}}]
        if all(entry["code"]["image"]["url"] in self.images for it in attached for entry in it["wasm"]):
            return attached
        bootstrap.routes[:] = [{"match": {"prefix": "/"}, "direct_response": {"status": 500}}]
        return []

    def _set_filters(self, bootstrap: Bootstrap, proxy: Json, policies: list[Json]) -> None:
        plugins = []
        for policy in policies:
            for index, entry in enumerate(policy["wasm"]):
                vm_id = f"envoyextensionpolicy/{policy['namespace']}/{policy['name']}/wasm/{index}"
                code = self._serve(entry["code"]["image"]["url"])
                variables = entry.get("env", {}).get("hostKeys", [])
                config = plugin_config(entry["name"], vm_id, code, entry["config"], variables)
                plugin = http_filter("wasm", "Wasm", config=config)
                plugins.append(plugin | {"name": f"{plugin['name']}/{vm_id}", "disabled": True})
        enable = {"@type": f"{TYPE}envoy.config.route.v3.FilterConfig", "config": {}}
        for route in bootstrap.routes:
            route.setdefault("typed_per_filter_config", {}).update({it["name"]: enable for it in plugins})

        moved = {"name": "envoy.filters.http.wasm", "after": RBAC["name"]} in proxy.get("filterOrder", [])
        bootstrap.filters[:] = [
            http_filter("cors", "Cors"),
            *bootstrap.filters,
            jwt_authn(JWT_PROVIDER, lists=("scope", "scp"), forward=True),
            *([RBAC, *plugins] if moved else [*plugins, RBAC]),
            _RATE_LIMIT,
            http_filter("grpc_web", "GrpcWeb"),
            _INJECTOR,
            http_filter("router", "Router", suppress_envoy_headers=True),
        ]

    def _serve(self, image: str) -> Json:
        module = self.images[image].read_bytes()
        digest, server = hashlib.sha256(module).hexdigest(), module_server()
        server.script(Reply(body=module), path=f"/{digest}.wasm")
        uri = f"http://127.0.0.1:{server.port}/{digest}.wasm"
        source = {"uri": uri, "cluster": "wasm_cluster", "timeout": "30s"}
        return {"remote": {"http_uri": source, "sha256": digest}}

    def _mount_module(self, document: Json, proxy: Json) -> None:
        """Leads each path into the image volume to the image's one file."""
        deployment = _deployment(proxy)
        if not self.has_image_volumes or "volumes" not in deployment.get("pod", {}):
            return
        [volume], [mount] = deployment["pod"]["volumes"], deployment["container"]["volumeMounts"]
        for source in _objects(document):
            if source.get("filename") == f"{mount['mountPath']}/plugin.wasm":
                source["filename"] = str(self.images[volume["image"]["reference"]])


def _objects(value: Any) -> Iterator[Json]:
    """Every object in a document, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _objects(inner)


def _patch_listener(listener: Json, patches: list[Json]) -> None:
    """Knows one form of JSONPath: a field of each named item, in lists of one name at any depth."""
    for patch in (it for it in patches if it["type"].endswith(".Listener") and it["name"] == _LISTENER):
        operation = patch["operation"]
        form = re.fullmatch(r'\$\.\.(\w+)\[\?\(@\.name=="(.+)"\)\]\.(\w+)', operation["jsonPath"])
        assert form
        assert operation["op"] == "add"
        items = (item for holder in _objects(listener) for item in holder.get(form[1], []))
        for target in [item[form[3]] for item in items if item["name"] == form[2]]:
            target[operation["path"].removeprefix("/")] = copy.deepcopy(operation["value"])


def _added_listeners(patches: list[Json]) -> list[Json]:
    """An `add` with no path adds its value as a whole resource."""
    operations = (it["operation"] for it in patches if it["type"].endswith(".Listener"))
    whole = (it for it in operations if it["op"] == "add" and not (it.get("path") or it.get("jsonPath")))
    return [copy.deepcopy(operation["value"]) for operation in whole]


def _set_defaults(bootstrap: Bootstrap) -> None:
    """Those of the controller, and an HTTPRoute with `retry: {codes: [503]}` and a rate limit."""
    bootstrap.connection_manager |= {"normalize_path": True, "merge_slashes": True}
    bootstrap.point("wasm_cluster", module_server().port)
    secret = {"name": "credential", "generic_secret": {"secret": {"inline_string": "from the gateway"}}}
    bootstrap.document["static_resources"]["secrets"] = [secret]

    always = {"default_value": {"numerator": 100}}
    ration = _RATE_LIMIT["typed_config"] | {
        "token_bucket": {"max_tokens": 1, "fill_interval": "3600s"},
        "filter_enabled": always,
        "filter_enforced": always,
    }
    limited = {"match": {"prefix": RATIONED_PATH}, "typed_per_filter_config": {_RATE_LIMIT["name"]: ration}}
    bootstrap.routes.insert(0, bootstrap.routes[-1] | limited)
    set_route_defaults(bootstrap, retry_policy=RETRIES | {"retriable_status_codes": [503]})


def _deployment(proxy: Json) -> Json:
    deployment: Json = proxy.get("provider", {}).get("kubernetes", {}).get("envoyDeployment", {})
    return deployment


def _merged(base: Json, override: Json) -> Json:
    """Maps merge. Any other value replaces the base's."""
    shared = (key for key, value in override.items() if isinstance(value, dict) and key in base)
    return base | override | {key: _merged(base[key], override[key]) for key in shared}
