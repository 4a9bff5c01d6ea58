"""The page's controls and messages. Each sends to a tab, and shows what that tab holds."""

import math
from collections.abc import Callable
from typing import Any

from nicegui import ui

from jaxctl.demo.tab import Message, Tab


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def box(classes: str) -> Any:
    return ui.element().classes(classes)


def _number(text: str) -> Any:
    """The number that `text` spells. Anything else is left as it is, to be refused."""
    try:
        number = float(text)
    except ValueError:
        return text
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


class Controls:
    """Makes one tab's controls, and keeps them up to date."""

    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._followers: list[Callable[[], None]] = []

    def refresh(self) -> None:
        for follower in self._followers:
            follower()

    def follow(self, read: Callable[[], Any], show: Callable[[Any], Any]) -> None:
        """Call `show` with what `read` gives, now and whenever that changes."""
        shown = [read()]
        show(shown[0])

        def follower() -> None:
            if (value := read()) != shown[0]:
                shown[0] = value
                show(value)

        self._followers.append(follower)

    def button(self, label: str, action: Callable, *arguments: Any) -> Any:
        button = ui.button(label, on_click=lambda: self._tab.send(action, *arguments))
        return button.props("no-caps unelevated")

    def message(self, place: str) -> Any:
        label = ui.label().classes("message").props(f"role=status data-place={place}")

        def show(message: Message) -> None:
            label.set_text(message.text)
            label.classes(replace="message wrong" if message.wrong else "message")

        self.follow(lambda: self._tab.messages.get(place, Message()), show)
        return label

    def choice(self, element: Any, name: str) -> Any:
        """Tie a toggle or a list to the setting `name`."""
        self.follow(lambda: self._tab.entries[name], element.set_value)
        return element.on("update:model-value", lambda: self._tab.enter(name, element.value), [])

    def toggle(self, label: str, name: str, options: dict[Any, str]) -> None:
        toggle = ui.toggle(options).props(f'role=group aria-label="{label}" spread no-caps dense')
        self.choice(toggle.props("unelevated color=grey-3 text-color=black"), name)

    def number(self, label: str, name: str) -> None:
        """A field whose value applies at Enter, or when the focus leaves it."""
        with box("stack"):
            field, message = ui.input(label).props("dense outlined"), self.message(name)
        field.props(f"aria-describedby={message.html_id}")

        def show(value: Any) -> None:
            if value != _number(field.value):
                field.set_value(str(value))

        def commit() -> None:
            if (value := _number(field.value)) != self._tab.entries[name]:
                self._tab.enter(name, value)

        self.follow(lambda: self._tab.entries[name], show)
        field.on("blur", commit, []).on("keydown.enter", commit, [])

    def share(self, label: str, name: str) -> None:
        """A field for a number from 0 to 1, and a slider that applies when it is let go."""
        self.number(label, name)
        slider = ui.slider(min=0, max=1, step=0.01).props(f'dense aria-label="{label} slider"')
        slider.on("change", lambda event: self._tab.enter(name, event.args))
        self.follow(lambda: self._tab.settings[name], slider.set_value)

    def folder(self, label: str, verb: str, action: Callable[[str], None], hint: str) -> None:
        """A field for a folder, with the button that Enter presses."""

        def send() -> None:
            self._tab.send(action, field.value, place=verb.lower())

        with box("line"):
            field = ui.input(label, placeholder=hint).props("dense outlined stack-label")
            field.on("keydown.enter", send, [])
            ui.button(verb, on_click=send).props("no-caps outline")
        field.props(f"aria-describedby={self.message(verb.lower()).html_id}")
