"""How far Envoy grows when answers of one size after another refill its store."""

from pathlib import Path

from harness import Bootstrap, Envoy
from harness.configs import keyed
from harness.numbered import FILLER_ROUTE, fast_service, send_numbered

from .table import print_table

_MIB = 1 << 20
_SIZES = {f"/{kib}": kib * 1024 for kib in (4, 9, 14, 20, 33, 45, 60, 90, 130, 190, 270)}


def _largest_growth(module: Path, upstream: Envoy, store_mib: int, releases_memory: bool) -> float:
    def edit(bootstrap: Bootstrap) -> None:
        if not releases_memory:
            del bootstrap.document["memory_allocator_manager"]

    config = keyed(max_response="300KiB") | {
        "store": {"max_memory": f"{store_mib}MiB"},
        "max_buffered": "4MiB",
    }
    with Envoy(
        config, upstream.port, module=module, routes=[FILLER_ROUTE], access_log=False, edit=edit
    ) as api:
        send_numbered(api, 500, "POST", "/270", "x-no-key: warm")
        resident = [api.rss()]
        for path, size in _SIZES.items():
            keys = store_mib * _MIB * 5 // 4 // size
            assert send_numbered(api, keys, "POST", path, f"idempotency-key: {size}-{{n}}") == {200: keys}
            resident.append(api.rss())
    return (max(resident) - resident[0]) / _MIB


def measure(module: Path) -> None:
    with fast_service(_SIZES) as upstream:
        rows = [
            [f"{mib}MiB", *(f"{_largest_growth(module, upstream, mib, each):.0f}" for each in (True, False))]
            for mib in (32, 256)
        ]
    heads = ["`max_memory`", "With `memory_allocator_manager`", "Without it"]
    print_table(f"Envoy's largest growth in MiB over {len(_SIZES)} refills, with two workers", heads, rows)
