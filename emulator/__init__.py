"""A packet-level emulator of the networks that join AI accelerators in a rack.

The public interface is the names in `__all__`, and the modules `layers`, `pytorch`,
`schedules` and `testing`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rackemu.comparing.compare import Comparison, compare
    from rackemu.describe import describe_topology, list_topologies
    from rackemu.live.doctor import doctor
    from rackemu.live.rack import Rack, list_racks
    from rackemu.profiles.provenance import describe_profile, list_profiles
    from rackemu.programs.launch import launch
    from rackemu.reports.write import draw_topology, write_report
    from rackemu.result import Result, load_results
    from rackemu.running.run import run
    from rackemu.sweeps.summary import summarize_sweep
    from rackemu.sweeps.sweep import sweep
    from rackemu.telemetry.serve import serve
    from rackemu.topologies.errors import HostError, InputError, RackemuError

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "HostError",
    "InputError",
    "Rack",
    "RackemuError",
    "Result",
    "compare",
    "describe_profile",
    "describe_topology",
    "doctor",
    "draw_topology",
    "launch",
    "list_profiles",
    "list_racks",
    "list_topologies",
    "load_results",
    "run",
    "serve",
    "summarize_sweep",
    "sweep",
    "write_report",
]

# Loaded on first use, so that `rackemu --help` need not import numpy.
_HOMES = {
    "Comparison": "comparing.compare",
    "HostError": "topologies.errors",
    "InputError": "topologies.errors",
    "Rack": "live.rack",
    "RackemuError": "topologies.errors",
    "Result": "result",
    "compare": "comparing.compare",
    "describe_profile": "profiles.provenance",
    "describe_topology": "describe",
    "doctor": "live.doctor",
    "draw_topology": "reports.write",
    "launch": "programs.launch",
    "list_profiles": "profiles.provenance",
    "list_racks": "live.rack",
    "list_topologies": "describe",
    "load_results": "result",
    "run": "running.run",
    "serve": "telemetry.serve",
    "summarize_sweep": "sweeps.summary",
    "sweep": "sweeps.sweep",
    "write_report": "reports.write",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'rackemu' has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
