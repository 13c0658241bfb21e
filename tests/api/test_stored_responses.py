import httpx
import openai
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.api.response_ids import ResponseIdCipher
from evenhand.errors import NotFound
from tests.support.chats import make_plain_request, post_chat

SUB_ROUTES = [("GET", ""), ("DELETE", ""), ("POST", "/cancel"), ("GET", "/input_items")]


def create_client(proxy, key):
    return openai.OpenAI(base_url=proxy.url, api_key=key).responses


@pytest.mark.parametrize(("method", "suffix"), SUB_ROUTES)
def test_sub_route_relayed_with_method_and_query(proxy, upstream, method, suffix):
    assert httpx.request(method, f"{proxy.url}/responses/resp_1{suffix}?limit=2").status_code == 200
    assert [(call.method, call.path) for call in upstream.received] == [
        (method, f"/v1/responses/resp_1{suffix}?limit=2")
    ]


def test_response_id_cannot_address_other_path(proxy, upstream):
    assert httpx.get(f"{proxy.url}/responses/%2e%2e/input_items").status_code == 404
    httpx.get(f"{proxy.url}/responses/a%3Fb%23c%252f")
    assert [call.path for call in upstream.received] == ["/v1/responses/a%3Fb%23c%252f"]


def test_stored_response_found_among_several_models(start_proxy, upstream, second_upstream):
    async def send_not_found(_):
        return web.json_response({"error": {"message": "not found"}}, status=404)

    upstream.handler = send_not_found
    proxy = start_proxy(models={"a": {"upstream": upstream.url}, "b": {"upstream": second_upstream.url}})
    assert httpx.get(f"{proxy.url}/responses/resp_1").status_code == 200


def test_stored_response_reachable_only_with_creating_key(start_proxy, upstream, stream):
    created = create_client(start_proxy(api_keys="k1"), "k1").create(model="m", input="Hello", stream=stream)
    responses = [event.response for event in created if hasattr(event, "response")] if stream else [created]
    [response_id] = {response.id for response in responses}
    # Another process with another set of keys stands for a second worker, a replica or a restart.
    proxy = start_proxy(api_keys="k2, k1")
    upstream.received.clear()

    for key, attempted_id in (("k2", response_id), ("k2", "resp_1"), ("k1", response_id[:-2])):
        headers = {"authorization": f"Bearer {key}"}
        for method, suffix in SUB_ROUTES:
            assert (
                httpx.request(
                    method, f"{proxy.url}/responses/{attempted_id}{suffix}", headers=headers, verify=False
                ).status_code
                == 404
            )
        body = make_plain_request(path="responses", previous_response_id=attempted_id)
        for route in ("responses", "responses/compact", "responses/input_tokens"):
            assert post_chat(proxy, body, route, headers=headers).status_code == 404
    assert post_chat(proxy, {"input": "Hi", "request_id": "resp_1"}, "responses", headers=headers).status_code == 400
    assert not upstream.received

    create_client(proxy, "k1").retrieve(response_id)
    create_client(proxy, "k1").create(model="m", input="And?", previous_response_id=response_id)
    assert upstream.received[0].path == "/v1/responses/resp_1"
    assert upstream.received[1].json["previous_response_id"] == "resp_1"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(), st.text())
def test_cipher_decrypts_only_its_own_ids(upstream_id, arbitrary_id):
    cipher = ResponseIdCipher(b"k1")
    assert cipher.decrypt_id(cipher.encrypt_id(upstream_id), "id") == upstream_id
    for client_id in (arbitrary_id, ResponseIdCipher(b"k2").encrypt_id(upstream_id)):
        with pytest.raises(NotFound):
            cipher.decrypt_id(client_id, "id")


def test_cipher_decrypts_version_1_id():
    assert ResponseIdCipher(b"k1").decrypt_id("resp_eh1m5XILt-jxsWEmG23PEUxrhDpR_I5kg", "id") == "resp_1"
