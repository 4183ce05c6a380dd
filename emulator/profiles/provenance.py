"""What a profile is made of, and how far each part of it can be trusted."""

import os
from dataclasses import dataclass

from rackemu import settings
from rackemu.fabric import ACT_ONLY_UNDER, Fabric, build_fabric
from rackemu.profiles.layout import Layout, Stack, profile_values
from rackemu.profiles.load import BUNDLED
from rackemu.profiles.model import Header, Profile
from rackemu.settings import SETTINGS, Values

FORMAT = 1
DISCLAIMER = "Profiles are models built from public sources, not claims of conformance."
_RATE_KEYS = ("link.rate", "link.lanes", "link.lane_rate")
# These describe the experiment or the emulator, not the fabric.
_NOT_PARAMETERS = (
    "link.loss",
    "link.ber",
    "link.breakout",
    "xpu.slowdown",
    "frame.capture",
    "collective.algo",
    "collective.bdp",
)


@dataclass(frozen=True)
class ParameterInfo:
    key: str
    value: str
    status: str
    source: str


@dataclass(frozen=True)
class FieldInfo:
    name: str
    bits: int
    role: str
    status: str


@dataclass(frozen=True)
class HeaderInfo:
    name: str
    layer: str
    title: str
    size_bytes: int
    status: str
    source: str
    fields: list[FieldInfo]


@dataclass(frozen=True)
class PacketInfo:
    name: str
    headers: list[str]
    header_bytes: int


@dataclass(frozen=True)
class ProfileInfo:
    format: int
    name: str
    description: str
    notice: str
    operations: list[str]
    dataplane: str  # of a live rack, unless settings ask for queues
    parameters: list[ParameterInfo]
    headers: list[HeaderInfo]
    packets: list[PacketInfo]
    commands: list[PacketInfo]
    sideband: list[str]  # state that the engine carries outside the modelled bytes


def smallest_fabric(profile: str | os.PathLike[str]) -> Fabric:
    return build_fabric("rack:xpus=2,switches=1", profile, {}, 1)


def acts(key: str, values: Values, layout: Layout) -> bool:
    """Whether the setting belongs to a mechanism that is in use."""
    congestion = values["transport.cc"]
    uses_ethertype = any(each.field.value == key for each in layout.network.fields)
    needs = {
        **{start: values[other] == needed for start, (other, needed) in ACT_ONLY_UNDER.items()},
        "switch.shared_": values["switch.shared_buffer"],
        "switch.ecn_": layout.network.bits("ecn") and congestion in ("aimd", "dcqcn", "nscc"),
        "switch.reduce_": values["switch.reduce"],
        "frame.ethertype": uses_ethertype,
        "frame.ttl": layout.network.bits("ttl"),
        "frame.checksum_": values["frame.checksum"] != "none",
        "frame.command_": values["frame.commands"],
        "frame.flit_": values["frame.flit_payload"],
        "limit.": False,
        "transport.pack": values["frame.commands"],
        "transport.flush": values["frame.commands"],
    }
    return all(needed for prefix, needed in needs.items() if key.startswith(prefix))


def _parameters(profile: Profile, values: Values, layout: Layout) -> list[ParameterInfo]:
    stated, found = profile.parameters, []
    for key in SETTINGS:
        shown = settings.show(key, values[key])
        if key in _NOT_PARAMETERS:
            continue
        if key in stated:
            found.append(ParameterInfo(key, shown, stated[key].status, stated[key].source))
        elif key == "link.rate":
            parts = [stated.get(each) for each in _RATE_KEYS[1:]]
            statuses = {part.status if part else "assumed" for part in parts}
            weakest = next(s for s in ("assumed", "secondary", "specified") if s in statuses)
            found.append(ParameterInfo(key, shown, weakest, "link.lanes times link.lane_rate."))
        elif key not in _RATE_KEYS and acts(key, values, layout):
            found.append(ParameterInfo(key, shown, "assumed", "rackemu's default."))
    return found


def _header(header: Header) -> HeaderInfo:
    fields = [FieldInfo(each.name, each.bits, each.role, each.status) for each in header.fields]
    return HeaderInfo(
        header.name, header.layer, header.title, header.size, header.status, header.source, fields
    )


def _packet(name: str, stack: Stack) -> PacketInfo:
    return PacketInfo(name, [header.name for header in stack.headers], stack.size)


def describe_profile(profile: str | os.PathLike[str]) -> ProfileInfo:
    """Checks a profile, bundled or in a file, and gives the source of each of its parts."""
    fabric = smallest_fabric(profile)
    loaded, layout = fabric.profile, fabric.layout
    commands = []
    for name, (full, short) in layout.commands.items():
        commands += [_packet(name, full), *[_packet(f"{name}, continued", short)] * (short != full)]
    return ProfileInfo(
        format=FORMAT,
        name=loaded.name,
        description=loaded.description,
        notice=loaded.notice,
        operations=list(loaded.operations),
        dataplane="userspace" if fabric.reasons_for_queues() else "xdp",
        parameters=_parameters(loaded, fabric.values, layout),
        headers=[_header(header) for header in layout.headers()],
        packets=[_packet(name, stack) for name, stack in layout.packets.items()],
        commands=commands,
        sideband=[each.field.name for each in layout.sideband.fields],
    )


def list_profiles() -> list[ProfileInfo]:
    return [describe_profile(name) for name in sorted(BUNDLED)]


def assumed_parameters(profile: Profile) -> list[str]:
    """The keys of its assumed settings, defaults included, then `header NAME` for each layout."""
    values = profile_values(profile)
    layout = Layout(profile, values)
    return [
        *(each.key for each in _parameters(profile, values, layout) if each.status == "assumed"),
        *(f"header {each.name}" for each in layout.headers() if each.status == "assumed"),
    ]
