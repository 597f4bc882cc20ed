"""`render envoy --watch`: edits reach a running Envoy. tests/cli/render/watch.rs has those that cannot."""

import http.client
import itertools
from contextlib import closing

import pytest

from harness import becomes, eventually
from harness.configs import keyed, limit, limited, relayed
from harness.rendered import Rendered, ask_door
from harness.scenarios import in_progress, settled

FILES = ("onceward.yaml", "onceward-door.yaml")
VERSIONS = itertools.count(1000)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    return tmp_path_factory.mktemp("watch") / "live config"


@pytest.fixture(scope="module")
def api(watched, module_upstream):
    """It starts with a config that needs neither the latch nor the relay."""
    envoy = Rendered("--watch", watched, "--upstream", f"127.0.0.1:{module_upstream.port}")
    with envoy.running({}, watched.parent):
        yield envoy
        assert envoy.stat("listener_manager.listener_modified") == 0


def running_version(api):
    return api.get("/version").headers.get("x-ratelimit-limit")


@pytest.fixture
def edit(api, upstream, namespace):
    """`edit(config)` returns once Envoy runs it. The quota of /version tells the edits apart."""

    def apply(config):
        version = next(VERSIONS)
        marker = {"match": "GET /version", "limits": [limit(version, "version", cost=0)]}
        # The marker must not meet the config's own limits.
        routes = [marker, {"match": "/{path...}", **config}]
        rendered = api.render({"namespace": namespace, "routes": routes})
        assert rendered.returncode == 0, rendered.stderr
        becomes(lambda: running_version(api), str(version))
        return version

    return apply


def test_an_edit_keeps_the_counters_the_keys_and_an_open_connection(api, edit):
    edit(keyed() | limited(2))
    first = api.post(key="k")
    with closing(http.client.HTTPConnection("127.0.0.1", api.port, timeout=30)) as connection:

        def get():
            connection.request("GET", "/")
            response = connection.getresponse()
            response.read()
            assert not response.will_close
            return response.status

        assert [get(), get()] == [200, 429]
        edit(keyed() | limited(3))
        assert [get(), get()] == [200, 429]
    assert api.post(key="k").replays(first)


def test_an_edit_can_turn_detach_on_and_a_detached_call_outlives_the_next_edits(api, edit, upstream):
    edit(relayed())
    upstream.forget()
    hang_ups = api.stat("http.main.downstream_rq_rx_reset")
    with in_progress(api, upstream, key="k", json={"amount": 5}) as call:
        call.hang_up()
        becomes(lambda: api.stat("http.main.downstream_rq_rx_reset"), hang_ups + 1)
        edit(relayed() | limited(9))
        edit(keyed())
        assert api.post(key="k", json={"amount": 5}).status == 409
    retry = settled(api, key="k", json={"amount": 5})
    [run] = (run for run in upstream.runs() if run.path == "/")
    assert (retry.status, retry.body, retry.replayed) == (200, run.answer, True)


def test_an_edit_that_is_undone_gives_the_first_config_back(api, edit, watched, upstream):
    version = edit(relayed())
    first = (watched / FILES[0]).read_text()
    upstream.forget()
    with in_progress(api, upstream, key="k") as call:
        edit(keyed())
        move_into_place(watched / FILES[0], first)
        becomes(lambda: running_version(api), str(version))
    response = call.response()
    assert api.post(key="k").replays(response)
    second = api.post(key="another")
    assert api.post(key="another").replays(second)


def test_the_door_gets_the_same_edit(api, edit):
    edit(limited(7))
    assert api.statuses(2) == [200, 200]
    edit(limited(9))
    becomes(lambda: ask_door(api.door_port, "limit", "show", "test")["quota"], 9)
    assert ask_door(api.door_port, "limit", "show", "test")["remaining"] == 7


def move_into_place(file, text):
    staged = file.with_suffix(".staged")
    staged.write_text(text)
    staged.replace(file)


def test_the_old_config_keeps_running_when_the_command_or_envoy_refuses_an_edit(api, edit, watched):
    version = edit(keyed())
    first = api.post(key="k")
    assert api.render({"limit": []}).returncode == 1

    file = watched / FILES[0]
    rejections = "extension_config_discovery.http_filter.onceward.update_rejected"
    move_into_place(file, file.read_text().replace('"window"', '"widnow"'))
    eventually(lambda: api.stat(rejections), "Envoy to refuse the file")
    assert running_version(api) == str(version)
    assert api.post(key="k").replays(first)

    edit(keyed())
    assert api.post(key="k").replays(first)


def test_a_config_map_delivers_an_edit_by_swapping_a_link(api, edit, watched):
    version = edit({})
    texts = {name: (watched / name).read_text() for name in FILES}

    def link(name, target):
        (watched / "..staged").symlink_to(target)
        (watched / "..staged").replace(watched / name)

    def swap(quota):
        (watched / f"..{quota}").mkdir()
        for name, text in texts.items():
            edited = text.replace(f'"quota": {version}', f'"quota": {quota}')
            (watched / f"..{quota}" / name).write_text(edited)
        link("..data", f"..{quota}")

    swap(1)
    for name in FILES:
        link(name, f"..data/{name}")
    becomes(lambda: running_version(api), "1")
    swap(2)
    becomes(lambda: running_version(api), "2")
