"""The HTTP API."""

import asyncio
import json
import os
import socket
from http import HTTPStatus
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.web import Application, Finish, RequestHandler

from .context import LANGUAGES, Context, Contexts
from .kernel import KernelDied


async def serve(listener: socket.socket) -> None:
    contexts = Contexts(home=os.getcwd())
    contexts.default("python")  # so that its kernel is starting before the first cell comes
    routes = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    app = Application([(path, handler, {"contexts": contexts}) for path, handler in routes.items()])
    listener.setblocking(False)
    HTTPServer(app).add_socket(listener)
    await asyncio.Event().wait()


class Handler(RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def refuse(self, reason: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> Finish:
        """Returns an exception that ends the request. The SDKs show its text as it is."""
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        return Finish(reason)

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(value))

    def body(self, **types: type) -> dict[str, Any]:
        """Returns those of the named fields that the request has set."""
        try:
            body = json.loads(self.request.body or "{}")
        except ValueError as error:
            raise self.refuse(f"The body is not JSON: {error}") from error
        if not isinstance(body, dict):
            raise self.refuse("The body must be a JSON object.")
        fields = {name: body[name] for name in types if body.get(name) is not None}
        for name, value in fields.items():
            if not isinstance(value, types[name]):
                raise self.refuse(f"{name} must be of type {types[name].__name__}.")
        return fields

    def language(self, body: dict[str, Any]) -> str:
        language: str = body.get("language", "").strip().lower() or "python"
        if language not in LANGUAGES:
            raise self.refuse(
                f"This image runs {' and '.join(LANGUAGES)}, not {language}. "
                "Install that language in the sandbox, and run your program with commands.run."
            )
        return language

    def context(self, context_id: str) -> Context:
        if context_id not in self.contexts.by_id:
            raise self.refuse(f"Context {context_id} not found.", HTTPStatus.NOT_FOUND)
        return self.contexts.by_id[context_id]

    def kernel_failed(self, death: KernelDied) -> Finish:
        return self.refuse(f"The kernel {death}.", HTTPStatus.INTERNAL_SERVER_ERROR)


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


class Execute(Handler):
    def initialize(self, contexts: Contexts) -> None:
        super().initialize(contexts)
        self.abandoned = asyncio.Event()

    def on_connection_close(self) -> None:
        self.abandoned.set()

    async def post(self) -> None:
        body = self.body(code=str, context_id=str, language=str, env_vars=dict)
        if "code" not in body:
            raise self.refuse("code is required.")
        env = self.environment(body)
        context = self.target(body)

        self.set_header("Content-Type", "application/x-ndjson")
        await self.send("")  # the JavaScript SDK gives the headers less time than the cell
        async for event in context.execute(body["code"], env, self.abandoned):
            await self.send(json.dumps(event) + "\n")

    def environment(self, body: dict[str, Any]) -> dict[str, str]:
        env: dict[str, Any] = body.get("env_vars", {})
        for name, value in env.items():
            if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
                raise self.refuse(f"env_vars: {name!r} needs a name without '=', and a string without NUL.")
        return env

    def target(self, body: dict[str, Any]) -> Context:
        if not body.get("context_id"):
            return self.contexts.default(self.language(body))
        if body.get("language"):
            raise self.refuse("Give context_id or language, not both.")
        return self.context(body["context_id"])

    async def send(self, text: str) -> None:
        if self.abandoned.is_set():
            return
        self.write(text)
        try:
            await self.flush()
        except StreamClosedError:
            self.abandoned.set()


class AllContexts(Handler):
    def get(self) -> None:
        self.reply([_describe(context) for context in self.contexts.by_id.values()])

    async def post(self) -> None:
        body = self.body(language=str, cwd=str)
        context = self.contexts.create(self.language(body), self.folder(body))
        try:
            await context.ready()
        except KernelDied as death:
            await self.contexts.remove(context)
            raise self.kernel_failed(death) from death
        self.reply(_describe(context))

    def folder(self, body: dict[str, Any]) -> str:
        cwd = os.path.normpath(os.path.join(self.contexts.home, body.get("cwd", "")))
        if not os.path.isdir(cwd):
            raise self.refuse(f"{cwd} is not a folder. Create it first.")
        return cwd


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(self.context(context_id))


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        context = self.context(context_id)
        await context.restart()
        try:
            await context.ready()
        except KernelDied as death:
            raise self.kernel_failed(death) from death


def _describe(context: Context) -> dict[str, str]:
    return {"id": context.id, "language": context.language, "cwd": context.cwd}
