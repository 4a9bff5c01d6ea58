"""The page, and the workspaces that keep its runs while no browser shows them."""

import collections
from pathlib import Path

from fastapi.responses import RedirectResponse
from nicegui import Client, app, ui

from jaxctl.demo.car_panel import CarPanel
from jaxctl.demo.car_tab import CarTab
from jaxctl.demo.pole_panel import PolePanel
from jaxctl.demo.pole_tab import PoleTab
from jaxctl.results.colours import BLUE

_TABS = {"Cart-pole": (PoleTab, PolePanel), "Mountain Car": (CarTab, CarPanel)}
_FRAME_SECONDS = 0.04


class _Workspace:
    """What one browser window shows. It lasts as long as the server."""

    def __init__(self) -> None:
        self.tabs = {name: kind() for name, (kind, _) in _TABS.items()}
        self.in_front = next(iter(_TABS))
        self.client_id = ""

    @property
    def watched(self) -> bool:
        client = Client.instances.get(self.client_id)
        return client is not None and client.has_socket_connection

    @property
    def unsaved(self) -> bool:
        return any(tab.unsaved for tab in self.tabs.values())


_workspaces: dict[int, _Workspace] = collections.defaultdict(_Workspace)


def add_routes() -> None:
    app.get("/")(_choose_workspace)
    ui.page("/{number:int}")(_show_workspace)


async def _choose_workspace() -> RedirectResponse:
    """A new window takes over from a closed one, so an unsaved run can always be found again."""
    left = [(each.unsaved, number) for number, each in _workspaces.items() if not each.watched]
    return RedirectResponse(str(max(left)[1] if left else max(_workspaces, default=0) + 1))


def _show_workspace(number: int, client: Client) -> None:
    workspace = _workspaces[number]
    client.on_connect(lambda: setattr(workspace, "client_id", client.id))
    ui.colors(primary=BLUE)
    ui.add_css(Path(__file__).with_name("page.css").read_text())
    with ui.tabs().props("no-caps dense").bind_value(workspace, "in_front") as names:
        for name in _TABS:
            ui.tab(name)
    panels = {}
    with ui.tab_panels(names, value=workspace.in_front, animated=False):
        for name, (_, panel) in _TABS.items():
            with ui.tab_panel(name):
                panels[name] = panel(workspace.tabs[name])

    def tick() -> None:
        # Nothing else drives the work, so it waits while the browser is away.
        if client.has_socket_connection:
            for name, tab in workspace.tabs.items():
                if tab.running or name == workspace.in_front:
                    tab.tick()
            panels[workspace.in_front].refresh()

    ui.timer(_FRAME_SECONDS, tick)
