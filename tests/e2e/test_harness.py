"""What the other tests rely on in the harness."""

from harness.client import Client


def test_a_request_that_one_test_leaves_behind_is_not_seen_by_the_next(upstream):
    for _ in range(50):
        for _ in range(20):
            Client(upstream.port).start("POST", "/left-behind").hang_up()
        upstream.forget()
        Client(upstream.port).get("/next")
        assert [run.path for run in upstream.requests] == ["/next"]
