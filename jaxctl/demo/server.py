"""The page, served to this machine alone. Each tab gets its own panels and its own agents."""

from nicegui import app, ui
from starlette.middleware.trustedhost import TrustedHostMiddleware

from jaxctl.demo.car_panel import CarPanel
from jaxctl.demo.pole_panel import PolePanel
from jaxctl.results.colours import BLUE

HOST = "127.0.0.1"


def _page() -> None:
    ui.colors(primary=BLUE)
    with ui.tabs().props("no-caps") as tabs:
        panels = {ui.tab("Cart-pole"): PolePanel, ui.tab("Mountain Car"): CarPanel}
    with ui.tab_panels(tabs, value=next(iter(panels)), animated=False).classes("w-full -mt-4"):
        for tab, panel in panels.items():
            with ui.tab_panel(tab):
                panel()


def serve(port: int, browser: bool) -> None:
    # Another site could otherwise point its own name at this address, and then use the page.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    app.on_startup(
        lambda: print(f"The demo is at http://{HOST}:{port}; Ctrl-C stops it.", flush=True)
    )
    ui.page("/", response_timeout=30)(_page)
    ui.run(
        host=HOST, port=port, title="jaxctl", show=browser, reload=False, show_welcome_message=False
    )
