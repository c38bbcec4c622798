"""Reads images that are on this machine: OCI layouts, docker archives, and Docker's own."""

from __future__ import annotations

import io
import json
import os
import posixpath
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ._errors import Error
from ._pack import Member, archive_members, file_chunks, folder_members, pack

# The files that list the images of an OCI layout, and of what `docker save` writes.
_LAYOUT_INDEX, _SAVED_MANIFEST = "index.json", "manifest.json"


def split_tag(text: str) -> tuple[Path, str]:
    """Parse PATH[:TAG]. Both may hold colons, so the longest path that exists wins."""
    path = text = os.path.abspath(text)
    while path and not os.path.exists(path):
        path = path.rpartition(":")[0]
    return (Path(path), text[len(path) + 1 :]) if path else (Path(text), "")


def readable_by(runner: dict[str, Any], path: Path) -> bool:
    """Report whether a runner may read path, before and after following links."""
    folders = map(Path, runner.get("local_images") or ())
    return any(path.is_relative_to(f) and path.resolve().is_relative_to(f.resolve()) for f in folders)


def image_blob(path: Path, tag: str) -> Iterator[bytes]:
    """Yield a layout or an archive. A blob has no tag, so only the images that bear tag stay listed."""
    if path.is_dir():
        # A mistyped path must not upload a whole home folder.
        if not (path / _LAYOUT_INDEX).exists() and not (path / _SAVED_MANIFEST).exists():
            raise Error(f"{path} is not an OCI layout: it has no {_LAYOUT_INDEX}")
        yield from pack(_narrow(folder_members(path), tag))
    elif not tag:
        yield from file_chunks(path)
    else:
        with path.open("rb") as file:
            try:
                yield from pack(_narrow(archive_members(file), tag))
            except tarfile.TarError as error:
                raise Error(f"read the image {path}: {error}") from error


def docker_blob(name: str) -> Iterator[bytes]:
    """Yield an image of the local Docker engine."""
    # With no tag, docker would save every tag of the repository.
    if not re.search(r"[:@][^/]*$|^[0-9a-f]{12,64}$", name):
        name += ":latest"
    with tempfile.TemporaryFile() as file:
        try:
            subprocess.run(["docker", "save", "--", name], stdout=file, stderr=subprocess.PIPE, check=True)
        except FileNotFoundError:
            raise Error("docker is not on PATH; install it, or use docker-archive:PATH") from None
        except subprocess.CalledProcessError as error:
            raise Error(f"docker save {name}: {error.stderr.decode(errors='replace').strip()}") from None
        file.seek(0)
        yield from pack(archive_members(file))


def _narrow(members: Iterable[Member], tag: str) -> Iterator[Member]:
    for header, content in members:
        if tag and content and posixpath.normpath(header.name) in (_LAYOUT_INDEX, _SAVED_MANIFEST):
            listing = json.load(content)
            images = listing if isinstance(listing, list) else listing["manifests"]
            images[:] = [image for image in images if _bears(image, tag)]
            if not images:
                raise Error(f"the image's {header.name} lists nothing tagged {tag!r}")
            data = json.dumps(listing).encode()
            header.size, content = len(data), io.BytesIO(data)
        yield header, content


def _bears(image: dict[str, Any], tag: str) -> bool:
    """Take "1.0" and "app:1.0" for an image stored as "docker.io/library/app:1.0"."""
    notes = image.get("annotations") or {}
    names = [notes.get("org.opencontainers.image.ref.name"), notes.get("io.containerd.image.name")]
    names += image.get("RepoTags") or ()
    return any(f"/{name}".endswith((f":{tag}", f"/{tag}", f"/{tag}:latest")) for name in names if name)
