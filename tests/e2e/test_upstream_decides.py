"""`upstream_decides`: the response header that overrules the status lists."""

import pytest

from harness import Reply
from harness.configs import keyed
from harness.scenarios import hang_up, in_progress, settled

DETACHES = {"streamed": False, "relayed": True, "named": {"envoy_cluster": "detach"}}
EACH_WAY = pytest.mark.parametrize("detach", DETACHES.values(), ids=DETACHES)
# By status and header: what becomes of the retry.
FATES = {
    **{(status, "release"): "runs" for status in (200, 204, 400, 500, 504)},
    **{(status, "keep"): "replayed" for status in (200, 429, 500, 504)},
    (201, "Release"): "runs",
    (500, "KEEP"): "replayed",
    **{(200, other): "replayed" for other in ("released", "", "\xff")},
    (500, "yes"): "runs",
    (504, "yes"): "unknown",
}


def saying(word, status=200, **fields):
    return Reply(status=status, headers={"Onceward-Key": word}, **fields)


@EACH_WAY
def test_the_header_decides_and_no_client_sees_it(proxy, upstream, detach):
    api, found = proxy(keyed(upstream_decides=True, detach=detach)), {}
    for number, (status, word) in enumerate(FATES):
        upstream.script(saying(word, status), Reply(status=202))
        first, retry = (api.post(key=f"k{number}") for _ in range(2))
        assert (first.status, "onceward-key" in first.headers, "onceward-key" in retry.headers) == (
            status,
            False,
            False,
        )
        found[status, word] = (
            "replayed" if retry.replays(first) else {202: "runs", 410: "unknown"}[retry.status]
        )
    assert found == FATES


@EACH_WAY
def test_without_the_field_it_is_a_header_like_any_other(proxy, upstream, detach):
    upstream.script(saying("release"))
    api = proxy(keyed(detach=detach))
    first, retry = api.post(key="k"), api.post(key="k")
    assert retry.replays(first)
    assert first.headers["onceward-key"] == "release"


def test_it_is_removed_from_a_response_to_a_request_with_no_key(proxy, upstream):
    upstream.script(Reply(headers=[("onceward-key", "keep"), ("onceward-key", "keep")]))
    api = proxy(keyed(upstream_decides=True, detach=True))
    responses = [api.post(), api.get(), api.get(key="k"), api.request("HEAD")]
    assert [(it.status, it.headers.all("onceward-key")) for it in responses] == [(200, [])] * 4


def test_it_is_not_stored(proxy, upstream):
    upstream.script(saying("keep", 500))
    first = proxy(keyed(upstream_decides=True)).post(key="k")
    retry = proxy(keyed()).post(key="k")
    assert retry.replays(first)
    assert "onceward-key" not in retry.headers


def test_a_client_cannot_decide(proxy):
    api = proxy(keyed(upstream_decides=True))
    first, retry = (api.post(key="k", headers={"onceward-key": "release"}) for _ in range(2))
    assert retry.replays(first)


@EACH_WAY
def test_a_kept_response_that_is_too_large_still_holds_the_key(proxy, upstream, detach):
    upstream.script(saying("keep", 500, size=2000))
    api = proxy(keyed(upstream_decides=True, detach=detach, max_response="1KiB"))
    assert (api.statuses(2, "POST", key="k"), upstream.count()) == ([500, 410], 1)


@pytest.mark.parametrize("way", ["relayed", "named"])
def test_it_decides_after_the_client_has_gone(proxy, upstream, way):
    api = proxy(keyed(upstream_decides=True, detach=DETACHES[way]))
    for word, status, retried in (("keep", 500, (500, True)), ("release", 201, (200, False))):
        with in_progress(api, upstream, saying(word, status), key=word) as call:
            hang_up(api, call)
        retry = settled(api, key=word)
        assert (retry.status, retry.replayed) == retried


@EACH_WAY
def test_it_does_not_act_on_a_business_id(proxy, upstream, detach):
    route = {"match": "POST /{id}", "dedupe": {"by": ["id"]}}
    api = proxy(keyed(upstream_decides=True, detach=detach) | {"routes": [route]})
    upstream.script(saying("keep", 500), saying("release", 201))
    responses = [api.post("/7", key=key) for key in ("failed", "failed", "made", "made", None)]
    assert [response.status for response in responses] == [500, 500, 201, 200, 200]
    assert not any("onceward-key" in response.headers for response in responses)
    assert upstream.count() == 2
