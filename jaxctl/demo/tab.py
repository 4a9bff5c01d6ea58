"""What both tabs do with a run: prepare, train, pause, discard, save and open it."""

import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from jaxctl.core.errors import InputError, explain
from jaxctl.demo.folders import folder_of_run, typed_folder

Settings = dict[str, Any]
_PREPARING = "Preparing..."
# Matplotlib cannot draw two runs' figures at once.
_SAVING = threading.Lock()


class Message(NamedTuple):
    text: str = ""
    wrong: bool = False


class Tab:
    """A tab's state, which knows nothing of a browser.

    Its actions are passed to `send`, and one thread does them in order. So no two of them can
    interleave, and the page, which only reads the attributes, never waits for one.
    """

    defining: ClassVar[frozenset[str]]
    """The settings that cannot change within a run."""

    def __init__(self, **settings: Any) -> None:
        self.settings = settings
        self.entries = dict(settings)
        """What the controls hold, which may have been refused."""
        self.messages: dict[str, Message] = {}
        """By place: "run", "save", "open", or a setting's name."""
        self.run: Any = None
        """It has `name`, `finished` and `frame`. One that learns has `progress` and `save` too."""
        self.frame: Any = None
        """All that the page draws of the run, as a value that later work does not change."""
        self.title = _PREPARING
        self.running = self.unsaved = self.opened = False
        self.question: Callable[[], None] | None = None
        """What will be done if the user agrees to discard the unsaved run."""
        self._folder: Path | None = None
        self._worker = ThreadPoolExecutor(1)
        self._latest: Future | None = None

    def _check(self, changes: Settings) -> Settings:
        """Refuse bad `changes`, or give them with any others that follow from them."""
        raise NotImplementedError

    def _new_run(self) -> Any:
        raise NotImplementedError

    def _open_run(self, folder: Path) -> Any:
        raise NotImplementedError

    def _tune(self) -> None:
        """Bring the run into line with the settings that may change within it."""
        raise NotImplementedError

    def _advance(self) -> None:
        """Do a fraction of a second's work."""
        raise NotImplementedError

    def send(self, action: Callable, *arguments: Any, place: str = "run") -> Future:
        """Do `action` in its turn. If it fails, the message at `place` says why."""
        self._latest = self._worker.submit(self._do, action, arguments, place)
        return self._latest

    def enter(self, name: str, value: Any) -> Future:
        self.entries[name] = value
        return self.send(self._set, name, value, place=name)

    def tick(self) -> None:
        """Prepare the first run or advance a running one, unless there is work in hand."""
        if self._latest is None or (self.running and self._latest.done()):
            self.send(self.step)

    def _do(self, action: Callable, arguments: tuple, place: str) -> None:
        if self.question and action != self.answer:
            return
        try:
            if self.run is None:
                self._show(None)
            action(*arguments)
            self._publish()
        except (InputError, OSError) as error:
            self.messages[place] = Message(_sentence(error), wrong=True)
        except Exception as error:
            logging.exception("The demo failed")
            self.running = False
            self.messages[place] = Message(f"That failed with {explain(error)}", wrong=True)

    def _publish(self) -> None:
        state = " (not saved)" if self.unsaved else ""
        if self._folder is not None:
            state = f" ({'opened from' if self.opened else 'saved in'} {self._folder})"
        self.frame, self.title = self.run.frame(), self.run.name + state

    def step(self) -> None:
        if self.running:
            if not self.opened:
                self.unsaved, self._folder = True, None
            self._advance()
            self.running = not self.run.finished

    def train(self) -> None:
        """Go on with the run on show, or begin a new one if that one can learn no more."""
        if self.opened or self.run.finished:
            self._discard(lambda: self._show(None, running=True))
        else:
            self.resume()

    def resume(self) -> None:
        self.running = not self.run.finished

    def pause(self) -> None:
        self.running = False

    def reset(self) -> None:
        self._discard(lambda: self._show(None))

    def answer(self, discard: bool) -> None:
        action, self.question = self.question, None
        if action and discard:
            action()
        # A control that asked in vain goes back, but a refused entry stays by its message.
        self.entries.update({n: v for n, v in self.settings.items() if n not in self.messages})

    def save(self, text: str) -> None:
        folder = typed_folder(text)
        if self.opened:
            self.messages["save"] = Message(f"This run is already saved in {self._folder}.")
            return
        if not self.unsaved and self._folder is None:
            raise InputError("there was nothing to save, so press Train first")
        if self.unsaved or folder not in (None, self._folder):
            self.messages["save"] = Message("Testing and saving the run on show...")
            with _SAVING:
                self._folder = Path(self.run.save(folder).summary["config"]["out"])
        self.running = self.unsaved = False
        self.messages["save"] = Message(f"Saved in {self._folder}, after {self.run.progress}.")

    def open(self, text: str) -> None:
        folder = folder_of_run(text)
        self.messages["open"] = Message(f"Opening {folder}...")
        run = self._open_run(folder)
        del self.messages["open"]

        def show() -> None:
            self._show(run, folder, running=not run.finished)
            self.messages["open"] = Message(f"Opened {folder}.")

        self._discard(show)

    def _set(self, name: str, value: Any) -> None:
        changes = self._check({name: value})
        self.messages.pop(name, None)

        def accept() -> None:
            self.settings = self.settings | changes
            for changed in changes:
                self.entries[changed] = changes[changed]
                self.messages.pop(changed, None)
            if name in self.defining:
                self._show(None)
            else:
                self._tune()

        if value == self.settings[name]:
            self.entries[name] = value
        elif name in self.defining:
            self._discard(accept)
        else:
            accept()

    def _discard(self, replace: Callable[[], None]) -> None:
        """Every action that replaces the run comes through here."""
        if self.unsaved:
            self.question = replace
        else:
            replace()

    def _show(self, run: Any, folder: Path | None = None, running: bool = False) -> None:
        """Put the `run` that was opened from `folder` on show, or a new one."""
        self.run, self.frame, self.title, self._folder = None, None, _PREPARING, folder
        self.running, self.unsaved, self.opened = False, False, run is not None
        self.messages = {n: message for n, message in self.messages.items() if n in self.settings}
        self.run = run or self._new_run()
        self._tune()
        self._publish()
        self.running = running


def _sentence(error: Exception) -> str:
    """The checks are the command line's, so their messages speak of its flags."""
    text = str(error)
    if isinstance(error, OSError) and error.filename:
        text = f"cannot use {error.filename}: {error.strerror}"
    text = re.sub(r"^(.*); choose another --out.*", r"the folder \1, so choose another", text)
    text = re.sub(r"^--[\w-]+", lambda flag: "the " + flag[0][2:].replace("-", " "), text)
    # A message that begins with a path must not change it.
    return re.sub(r"^(?:a|another|cannot|the|there|type) ", lambda w: w[0].title(), text) + "."
