"""Each webhook recipe of the manual, as it is printed there, loses no event."""

import gzip
import json
from urllib.parse import urlencode

import pytest

from harness import Reply, Request, start_all
from harness.docs import recipe
from harness.scenarios import hang_up, in_progress, multipart, wait_for_open_requests

JSON = {"content-type": "application/json"}
FORM = {"content-type": "application/x-www-form-urlencoded"}


# A sender makes the delivery of an event, or with None one that has no id. All events are about order 7.
def standard(event):
    return {"path": "/webhooks/any", "headers": {"webhook-id": event} if event else {}, "json": {"id": 7}}


def shopify(event):
    headers = {"x-shopify-topic": "orders/paid", "x-shopify-event-id": event or ""}
    return {"path": "/webhooks/shopify", "headers": headers, "json": {"id": 7}}


def payments(event):
    return {"path": "/webhooks/payments", "json": {"id": event, "order": {"id": 7}}}


def signatures(event):
    payload = json.dumps({"event": {"id": event}, "id": 7})
    return {"path": "/webhooks/signatures", "headers": FORM, "body": urlencode({"payload": payload}).encode()}


def multipart_signatures(event):
    payload = json.dumps({"event": {"id": event}, "id": 7})
    return {"path": "/webhooks/signatures", **multipart("edge", payload=payload.encode(), file=b"\xff")}


def mail(event):
    return {"path": "/webhooks/mail", "json": event and [{"id": "in every batch"}, {"id": event}]}


RECIPES = {
    standard: "An id in a header",
    shopify: "An id in a header",
    payments: "An id in JSON",
    signatures: "An id in JSON inside a form",
    multipart_signatures: "An id in JSON inside a form",
    mail: "A batch with no id",
}


def duplicates_run_once_and_different_events_all_run(api, upstream, sender):
    events = ["e1", "E1", "e10", str(2**53), str(2**53 + 1)]
    firsts, again = ([api.post(**sender(event)) for event in events] for _ in range(2))
    assert [run.body for run in upstream.runs()] == [Request("POST", **sender(it)).content for it in events]
    assert [(it.status, it.headers["x-deduplicated"], it.body) for it in again] == [
        (200, "true", first.body) for first in firsts
    ]


def parallel_deliveries_run_once(api, upstream, sender):
    with in_progress(api, upstream, **sender("parallel")) as first:
        others = start_all([api], [Request("POST", **sender("parallel"))] * 3)
        wait_for_open_requests(api, 4)
    assert ([call.response().status for call in (first, *others)], upstream.count()) == ([200] * 4, 1)


def a_failed_delivery_runs_again(api, upstream, sender):
    failures = [Reply(status=status) for status in (401, 400, 302, 500, 503, 504)]
    upstream.script(*failures, Reply(reset="before_headers"), Reply(status=204))
    *failed, delivered, duplicate = api.statuses(len(failures) + 3, "POST", **sender("failing"))
    assert min(failed) >= 300
    assert (delivered, duplicate, upstream.count()) == (204, 200, len(failures) + 2)


def a_sender_that_times_out_runs_again_only_if_the_handler_failed(api, upstream, sender):
    for status, runs in ((200, 1), (500, 2), (401, 2)):
        upstream.forget()
        with in_progress(api, upstream, Reply(status=status), **sender(f"slow{status}")) as call:
            hang_up(api, call)
        assert (api.statuses(2, "POST", **sender(f"slow{status}")), upstream.count()) == ([200, 200], runs)


def a_delivery_with_no_id_runs_every_time(api, upstream, sender):
    assert (api.statuses(2, "POST", **sender(None)), upstream.count()) == ([200, 200], 2)


def an_unreadable_delivery_reaches_the_handler_whole(api, upstream, sender):
    large = json.dumps({"id": "e1", "text": "x" * (1 << 20)}).encode()
    deliveries = [
        {"headers": JSON, "body": b'{"id": "e1", '},
        {"headers": JSON, "body": b'{"id": {"of": "e1"}, "payload": ["e1"]}'},
        {"headers": JSON, "body": b'[{"id": "e1"}, {"id": "e2"}]'},
        {"headers": JSON | {"content-encoding": "gzip"}, "body": gzip.compress(b'{"id": "e1"}')},
        {"headers": {"content-type": "text/xml"}, "body": b"<id>e1</id>"},
        {"headers": FORM, "body": b"payload=words"},
        {"headers": JSON, "body": large},
        {"headers": JSON, "body": large, "chunked": True},
    ]
    assert {api.post(sender(None)["path"], **delivery).status for delivery in deliveries} == {200}
    assert [run.body for run in upstream.runs()] == [delivery["body"] for delivery in deliveries]


def a_verification_get_always_runs_and_binds_nothing(api, upstream, sender):
    delivery = sender("verified")
    challenge = delivery | {"path": delivery["path"] + "?challenge=1"}
    responses = [api.get(**challenge), api.post(**delivery), api.get(**challenge)]
    assert [response.body for response in responses] == [run.answer for run in upstream.runs()]


@pytest.mark.parametrize(
    "scenario",
    [
        duplicates_run_once_and_different_events_all_run,
        parallel_deliveries_run_once,
        a_failed_delivery_runs_again,
        a_sender_that_times_out_runs_again_only_if_the_handler_failed,
        a_delivery_with_no_id_runs_every_time,
        an_unreadable_delivery_reaches_the_handler_whole,
        a_verification_get_always_runs_and_binds_nothing,
    ],
)
@pytest.mark.parametrize("sender", RECIPES)
def test_no_event_is_lost(proxy, upstream, sender, scenario):
    scenario(proxy(recipe(RECIPES[sender])), upstream, sender)


def test_one_id_from_two_providers_or_under_two_topics_is_two_events(proxy, upstream):
    api = proxy(recipe("An id in a header"))
    created = shopify("e1")
    created["headers"]["x-shopify-topic"] = "orders/create"
    for delivery in [
        standard("e1"),
        standard("e1") | {"path": "/webhooks/other"},
        shopify("e1"),
        created,
    ] * 2:
        assert api.post(**delivery).status == 200
    assert upstream.count() == 4


def test_a_regrouped_batch_runs(proxy, upstream):
    api = proxy(recipe("A batch with no id"))
    batches = [[{"id": "a"}], [{"id": "a"}, {"id": "b"}], {"events": [{"id": "a"}, {"id": "c"}]}]
    for batch in batches * 2:
        assert api.post("/webhooks/mail", json=batch).status == 200
    assert [json.loads(run.body) for run in upstream.runs()] == batches
