"""Stored secrets, and the record of traffic."""

import socket
import traceback

import pytest

import rekindle

VALUE = "sk-never-to-be-shown"


def test_a_secret_is_set_rotated_and_removed(client):
    first = client.set_secret("KEY", VALUE, hosts=("api.example.com",), headers=["X-Key"], owner="ann")
    rotated = client.set_secret("KEY", VALUE + "-2", owner="ann")
    assert (rotated.hosts, rotated.headers, rotated.expose) == (["api.example.com"], ["X-Key"], False)
    assert rotated.updated_at > first.updated_at
    assert list(client.secrets(owner="ann")) == [rotated] == [client.secret("KEY", owner="ann")]
    assert VALUE not in repr(rotated)
    with pytest.raises(rekindle.NotFoundError):
        client.remove_secret("KEY")
    client.remove_secret("KEY", owner="ann")
    assert list(client.secrets(owner="ann")) == []


def test_a_listing_goes_through_every_page(client):
    names = [f"KEY_{n}" for n in range(101)]
    for name in names:
        client.set_secret(name, VALUE, expose=True, owner="many")
    assert sorted(secret.name for secret in client.secrets(owner="many")) == sorted(names)


@pytest.mark.parametrize(
    ("name", "value", "spec", "complaint"),
    [
        (VALUE, "KEY", {"expose": True}, "named as its variable is"),
        ("../tasks", VALUE, {"expose": True}, "named as its variable is"),
        ("KEY", VALUE, {}, "a new secret needs the hosts"),
        ("KEY", VALUE, {"hosts": ["example.com"], "expose": True}, "choose one"),
        ("KEY", VALUE, {"hosts": "example.com"}, "a secret is JSON such as"),
        ("KEY", VALUE + "\n", {"hosts": ["example.com"]}, "line break"),
        ("KEY", VALUE + "\udcff", {"expose": True}, "UTF-8"),
    ],
)
def test_no_refusal_shows_the_value(client, name, value, spec, complaint):
    with pytest.raises(rekindle.InvalidError, match=complaint) as refusal:
        client.set_secret(name, value, **spec)
    assert VALUE not in repr(refusal.value) + "".join(traceback.format_exception(refusal.value))


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.mark.anyio
async def test_a_sandbox_has_secrets_and_traffic(busybox, listener):
    host, port = "host.rekindle.internal", listener.getsockname()[1]
    spec = {"memory": "64MiB", "secrets": ["BOUND", "EXPOSED"], "network": {"allow": [f"{host}:{port}"]}}
    async with rekindle.AsyncClient() as client:
        await client.set_secret("BOUND", VALUE, hosts=["api.example.com"])
        await client.set_secret("EXPOSED", "four", expose=True)
        assert [secret.name async for secret in client.secrets(owner="default")] == ["EXPOSED", "BOUND"]
        async with await client.create_sandbox(busybox, **spec) as box:
            assert await box.traffic() == []
            result = await box.exec(f"echo ${{#EXPOSED}} $BOUND; nc {host} {port} -e echo hello")
            assert result.stdout.startswith("4 rekindle-secret-BOUND-")
            await box.sleep()  # which brings the record up to date
            assert await box.traffic() == [
                rekindle.HostTraffic(host=host, port=port, connections=1, sent_bytes=6, received_bytes=0)
            ]
            assert (await box.status()).state == "sleeping"
        for name in spec["secrets"]:
            await client.remove_secret(name)
