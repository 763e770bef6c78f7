"""What an endpoint says of itself and of its answers."""

import json

import pytest
from support.mock_server import Raw, completion, error, serving

from sif import Access, InputError
from sif.responders.api.client import Endpoint
from sif.responders.base import Query

URL = "http://127.0.0.1/v1"
QUERY = Query(0, "Describe it.", b"image")


def routing(query="", **access):
    return Endpoint(URL + query, "m", Access(**access)).routing


def reply_from(server, query=QUERY, **access):
    (reply,) = Endpoint(server.url, "m", Access(**access)).answer([query])
    return reply


@pytest.mark.parametrize(
    "request_with",
    [
        lambda route: routing(f"?provider={route}"),
        lambda route: routing(f"?provider={route}&provider=last"),
        lambda route: routing(headers={"X-Provider": route}),
        lambda route: routing(headers={"X-Routing-Key": route}),
        lambda route: routing(headers={"x-portkey-provider": route}),
        lambda route: routing(headers={"x-portkey-virtual-key": route}),
        lambda route: routing(headers={"X-Config": json.dumps({"provider": route, "api_key": "k"})}),
        lambda route: routing(body={"provider": {"only": [route]}}),
        lambda route: routing(body={"author": route}),
        lambda route: routing(body={"tokenizer": route}),
        lambda route: routing(body={"auth": {"provider": route, "token": "k"}}),
    ],
)
def test_another_route_is_another_suspect(request_with):
    assert request_with("Copy") == request_with("Copy") != request_with("Other")


@pytest.mark.parametrize(
    "request_with",
    [
        lambda key: routing(f"?key={key}"),
        lambda key: routing(f"?apiKey={key}&provider=a"),
        lambda key: routing(headers={"Authorization": f"Bearer {key}"}),
        lambda key: routing(headers={"X-Anything": f"Bearer {key}"}),
        lambda key: routing(headers={"x-goog-api-key": key, "X-Provider": "a"}),
        lambda key: routing(headers={"Cookie": f"session={key}"}),
        lambda key: routing(headers={"X-Config": json.dumps({"provider": "a", "api_key": key})}),
        lambda key: routing(body={"access_token": key}),
        lambda key: routing(body={"targets": [{"name": "a", "password": key}]}),
    ],
)
def test_a_rotated_credential_is_the_same_suspect(request_with):
    assert request_with("first") == request_with("second")
    assert "first" not in json.dumps(request_with("first"))


def test_a_key_and_recorded_fields_need_no_routing(monkeypatch):
    monkeypatch.setenv("KEY", "k")
    assert routing("?key=k", api_key_env="KEY", body={"max_tokens": 9}, drop=["temperature"]) == {}


@pytest.mark.parametrize(
    ("query", "access"),
    [
        ("", Access(body={"model": "other"})),
        ("", Access(body={"Model": "other"})),
        ("", Access(body={"models": ["m", "other"]})),
        ("", Access(drop=["model"])),
        ("?model=other", Access()),
    ],
)
def test_no_model_is_asked_but_the_one_that_is_named(query, access):
    with pytest.raises(InputError, match="--model"):
        Endpoint(URL + query, "m", access)


def test_parameters_hold_no_message_and_no_text_of_the_users():
    access = Access(body={"user": "alice", "seed": 1}, drop=["temperature"])
    parameters = Endpoint(URL, "m", access).parameters(QUERY)
    assert parameters == {"model": "m", "max_tokens": 160, "user": "(not stored)", "seed": 1}


def test_a_receipt_is_short_text_without_credentials():
    labels = {"model": "served\x1b" + "x" * 999, "id": "for sk-0123456789", "system_fingerprint": {"not": "text"}}
    with serving(None, lambda _: Raw(body=completion("Yes.").body | labels)) as server:
        receipt = reply_from(server, headers={"Authorization": "Bearer sk-0123456789"}).receipt
    assert receipt == {"model": "served" + "x" * 193, "id": "for [hidden]", "finish_reason": "stop"}


def test_only_credentials_are_hidden_in_an_answer():
    ordinary = {"X-Title": "Photo background", "X-Style": "black-and-white", "X-Route": "llama-3.1-8b-instruct"}
    secret = {"Cookie": "a=first/value; b=secondvalue", "X-Team": "9f8a7b6c5d4e3f2a"}
    shown = " ".join(ordinary.values())
    with serving(None, lambda _: f"{shown} first%2Fvalue secondvalue 9f8a7b6c5d4e3f2a") as server:
        assert reply_from(server, headers=ordinary | secret).text == f"{shown} [hidden] [hidden] [hidden]"


@pytest.mark.parametrize("complaint", ["Unknown field: chat_template_kwargs", "Bad request"])
def test_template_settings_are_sent_and_can_be_dropped(complaint):
    query = Query(0, "Describe it.", b"image", template={"enable_thinking": False})

    def respond(request):
        return error(422, complaint) if "chat_template_kwargs" in request.body else "Yes."

    with serving(None, respond) as server:
        with pytest.raises(InputError, match="--drop chat_template_kwargs"):
            reply_from(server, query)
        assert reply_from(server, query, drop=["chat_template_kwargs"]).text == "Yes."
    assert server.requests[0].body["chat_template_kwargs"] == {"enable_thinking": False}
