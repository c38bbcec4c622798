"""A context: the cells that share a kernel, and so their variables."""

import asyncio
import uuid
from collections.abc import AsyncIterator

from . import events
from .kernel import Kernel, KernelDied

# What goes before a cell in each language. A bash cell is a script of its own, run by the kernel.
LANGUAGES = {"python": "", "bash": "%%bash\n"}

# An expression, so that it adds no name to the user's.
_ENVIRONMENT = f"__import__('importlib').import_module('{__package__}.environment')"


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._kernel = Kernel(cwd)
        self._turn = asyncio.Lock()
        self._closed = False

    async def ready(self) -> None:
        await self._kernel.ready()

    async def execute(
        self, code: str, env: dict[str, str], abandoned: asyncio.Event
    ) -> AsyncIterator[events.Event]:
        """Runs a cell after those that came before it. The caller must read to the end."""
        async with self._turn:
            kernel = self._kernel
            try:
                if env:
                    await kernel.run_silently(f"{_ENVIRONMENT}.override({env!r})")
                async for message in kernel.run(f"{LANGUAGES[self.language]}{code}\n", abandoned):
                    if event := events.from_message(message):
                        yield event
                if env:
                    await kernel.run_silently(f"{_ENVIRONMENT}.restore()")
            except KernelDied as death:
                if self._closed:
                    yield events.error("ContextRemoved", "The context was removed.")
                elif kernel is not self._kernel:
                    yield events.error("ContextRestarting", "The context was restarted.")
                else:
                    await self.restart()
                    advice = "Its variables are lost, and the next cell runs in a new one."
                    yield events.error("KernelDied", f"The kernel {death}. {advice}")

    async def restart(self) -> None:
        old, self._kernel = self._kernel, Kernel(self.cwd)
        await old.stop()

    async def close(self) -> None:
        self._closed = True
        await self._kernel.stop()


class Contexts:
    """All of a sandbox's contexts, among them one for each language that takes the cells that name none."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.by_id: dict[str, Context] = {}
        self._defaults: dict[str, str] = {}

    def create(self, language: str, cwd: str) -> Context:
        context = Context(language, cwd)
        self.by_id[context.id] = context
        return context

    def default(self, language: str) -> Context:
        if self._defaults.get(language) not in self.by_id:
            self._defaults[language] = self.create(language, self.home).id
        return self.by_id[self._defaults[language]]

    async def remove(self, context: Context) -> None:
        self.by_id.pop(context.id, None)
        await context.close()
