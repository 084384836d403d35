"""The embedding of mitmproxy, and the only code that touches its internals."""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec


def _load_layers_lazily() -> None:
    """Register two packages without running them, since they import every layer, QUIC and DNS among them.

    The gate then starts sooner and smaller.
    """
    layers, http = "mitmproxy.proxy.layers", "mitmproxy.proxy.layers.http"
    if layers not in sys.modules:
        for spec in filter(None, map(find_spec, (layers, http))):
            sys.modules[spec.name] = module_from_spec(spec)
        # The HTTP/2 layer takes its events from the package.
        events = vars(import_module(f"{http}._events"))
        vars(sys.modules[http]).update({name: value for name, value in events.items() if name[0].isupper()})


_load_layers_lazily()
