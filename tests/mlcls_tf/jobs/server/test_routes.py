"""The server as its clients meet it, around a fake network."""

import pytest

from tests.mlcls_tf.jobs.labelling.support import until
from tests.mlcls_tf.jobs.server.support import FakeTagger, answer, form, serving


def row(at, number):
    return {"image": f"{at}.jpg", "labels": ["cat"], "scores": {"cat": number / 1000, "dog": 0}}


@pytest.fixture(scope="module")
def client():
    with serving(FakeTagger(), images=3, request_bytes=10_000) as (client, _):
        yield client


def test_health_classes_and_a_wrong_route(client):
    assert client.get("/health") == (200, {"status": "ok"})
    assert client.get("/classes") == (200, ["cat", "dog"])
    for path, expected in (("/", 404), ("/predict", 405)):
        status, found = client.get(path)
        assert status == expected and "POST /predict" in found["error"]


def test_a_bad_upload_fails_alone(client):
    bad = [{"image": f"{at}.jpg", "error": "not an image"} for at in range(3)]
    assert client.post(*form(b"text", b"7", b"")) == (200, [bad[0], row(1, 7), bad[2]])
    assert client.post(*form(b"text", b"")) == (422, bad[:2])


def test_the_servers_own_failure_is_logged_and_the_next_request_works(client, caplog):
    for photo in (b"crash", b"999"):
        status, (found,) = client.post(*form(photo))
        assert status == 500 and "the server failed" in found["error"]
    assert "The device is lost" in caplog.text
    assert client.post(*form(b"crash", b"7"))[1][1] == row(1, 7)


def test_maps_come_on_request(client):
    cat, dog = [[0.25] * 100] * 100, [[0.75] * 100] * 100
    assert client.post(*form(b"7"), "/predict?maps=true")[1] == [row(0, 7) | {"maps": {"cat": cat}}]
    assert client.post(*form(b"7", b"7", b"7", maps="all"))[1][2]["maps"] == {
        "cat": cat,
        "dog": dog,
    }
    assert client.post(*form(b"7"), "/predict?maps=False")[1] == [row(0, 7)]


BODY, HEADERS = form(b"1", b"2")
MISTAKES = {
    "raw body": (b"7", {"Content-Type": "image/jpeg"}, 415, "curl -F images=@"),
    "no boundary": (BODY, {"Content-Type": "multipart/form-data"}, 400, "boundary"),
    "garbled": (b"garbled", HEADERS, 400, "curl -F images=@"),
    "cut short": (BODY[:-60], HEADERS, 400, "ends before"),
    "no image": (*form(maps="all"), 400, "no image"),
    "text for a file": (*form(images="a.jpg"), 400, "'images' is not a file"),
    "another field": (*form(b"1", photo=("a.jpg", b"2")), 400, "'photo' is not known"),
    "maps": (*form(b"1", maps="cat"), 400, "true, all or false"),
    "one too many": (*form(*[b"1"] * 4), 413, "3 images"),
    "far too many": (*form(*[b"1"] * 40), 413, "3 images"),
    "length alone": (None, HEADERS | {"Content-Length": "10001"}, 413, "10,000 bytes"),
    "in chunks": ([form(bytes(10_000))[0]], HEADERS, 413, "10,000 bytes"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_refused_with_its_reason(client, name):
    body, headers, expected, reason = MISTAKES[name]
    status, found = client.post(body, headers)
    assert status == expected and reason in found["error"]


def test_an_unknown_parameter_is_not_ignored(client):
    status, found = client.post(*form(b"7"), "/predict?top_k=1")
    assert status == 400 and "'top_k' is not known" in found["error"]


def test_a_client_that_reads_only_after_sending_hears_the_refusal(client):
    body, headers = form(bytes(30 << 20))
    assert client.post(body, headers | {"Connection": "close"})[0] == 413


def test_other_sites_are_refused_only_on_loopback(client):
    with serving(FakeTagger(), is_local=False) as (public, _):
        for foreign in ({"Origin": "http://other.example"}, {"Host": "other.example"}):
            assert client.post(BODY, HEADERS | foreign)[0] == 403
            assert public.post(BODY, HEADERS | foreign)[0] == 200


@pytest.mark.parametrize("limit", [{"requests": 1}, {"held_bytes": 3000}])
def test_overload_is_refused_until_there_is_room(limit):
    tagger, large = FakeTagger(), form(b"7" + b" " * 2000)
    tagger.may_run.clear()
    with serving(tagger, **limit) as (client, _):
        first = client.begin(*large)
        until(lambda: tagger.batches)
        with client.begin(*large).getresponse() as refused:
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert client.get("/health")[0] == 200
        tagger.may_run.set()
        assert answer(first) == (200, [row(0, 7)])
        until(lambda: client.post(*large)[0] == 200)


def test_a_stalled_client_keeps_nobody_out_and_is_dropped(caplog):
    with serving(FakeTagger(), held_bytes=20_000, silent_seconds=0.3) as (client, server):
        stalled = client.begin(BODY[:50], HEADERS | {"Content-Length": "20000"})
        assert client.post(BODY, HEADERS)[0] == 200
        assert answer(stalled)[0] == 408
        deaf = client.begin(*form(*[b"7"] * 130, maps="all"))
        with deaf.getresponse() as response:
            until(lambda: not server.server_state.tasks)
            assert response.status == 200
    assert "Traceback" not in caplog.text


def test_the_images_of_a_client_that_has_gone_are_dropped(caplog):
    tagger = FakeTagger()
    tagger.may_run.clear()
    with serving(tagger) as (client, server):
        client.begin(BODY[:50], HEADERS | {"Content-Length": "999"}).close()
        gone = client.begin(*form(*[b"1"] * 50))
        until(lambda: tagger.batches)
        gone.close()
        until(lambda: not server.server_state.tasks)
        tagger.may_run.set()
        assert client.post(*form(b"7")) == (200, [row(0, 7)])
    assert tagger.batches[1:] == [[7]] and not caplog.text


def test_a_stop_finishes_the_requests_in_flight():
    tagger = FakeTagger()
    tagger.may_run.clear()
    with serving(tagger) as (client, server):
        waiting = client.begin(*form(*[b"7"] * 30))
        until(lambda: tagger.batches)
        server.should_exit = True
        until(lambda: not server.servers[0].is_serving())
        tagger.may_run.set()
        assert answer(waiting) == (200, [row(at, 7) for at in range(30)])
