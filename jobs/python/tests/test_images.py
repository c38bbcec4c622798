"""Named images."""

import pytest

import rekindle


def test_a_name_is_set_moved_and_removed(client, busybox):
    assert client.set_image("base", "alpine:3", owner="ann").image == "alpine:3"
    moved = client.set_image("base", busybox, owner="ann")
    assert moved.image.startswith("blob:sha256:")  # though the runner could read it
    assert list(client.images(owner="ann")) == [moved] == [client.image("base", owner="ann")]
    with pytest.raises(rekindle.NotFoundError):
        client.remove_image("base")
    client.remove_image("base", owner="ann")
    assert list(client.images(owner="ann")) == []


def test_a_bad_name_is_refused_before_the_image_is_read(client):
    with pytest.raises(rekindle.InvalidError, match="cannot name an image"):
        client.set_image("../tasks", "oci:/absent")


@pytest.mark.anyio
async def test_a_committed_sandbox_is_an_image(busybox):
    async with rekindle.AsyncClient() as client:
        async with await client.create_sandbox(busybox, memory="64MiB") as box:
            await box.write_file("/etc/motd", "prepared")
            image = await box.commit("prepared")
        assert (image.sandbox, image.owner) == (box.id, "default")
        assert image in [found async for found in client.images()]
        async with await client.create_sandbox("named:prepared", memory="64MiB") as box:
            assert await box.read_text("/etc/motd") == "prepared"
        await client.remove_image("prepared")
