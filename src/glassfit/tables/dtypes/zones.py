"""Time zones. A time with a zone is held as its instant in UTC, and one without as its clock shows it."""

import datetime
import re
import zoneinfo
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Floats

# Polars knows zones only by name, so each offset goes by a zone that keeps it all year.
_ZONE_OF_OFFSET = {
    **{f"{hours:+03}:00": f"Etc/GMT{-hours:+}" for hours in range(-12, 15) if hours},
    "-09:30": "Pacific/Marquesas",
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+08:45": "Australia/Eucla",
    "+09:30": "Australia/Darwin",
}
_OFFSET_OF_ZONE = {zone: offset for offset, zone in _ZONE_OF_OFFSET.items()}
_STEP = 900  # seconds; clocks change on a quarter of an hour
_EPOCH = datetime.datetime(1970, 1, 1)
_CALENDAR = (-6e10, 2.5e11)  # the seconds that `datetime` can hold


def zone_name(zone: Any) -> str:
    """The IANA name of a `tzinfo` or of text such as `+05:30`: "" for no zone, and UTC if it has no name."""
    if zone is None:
        return ""
    if isinstance(zone, datetime.tzinfo):
        if (offset := zone.utcoffset(None)) is not None:
            zone = str(datetime.timezone(offset)).removeprefix("UTC")
        else:  # zoneinfo and pytz print the name, and dateutil the path of its file
            zone = re.sub(r"^tzfile\('(?:.*/zoneinfo/)?(.*)'\)$", r"\1", str(zone))
    try:
        return zoneinfo.ZoneInfo(_ZONE_OF_OFFSET.get(zone, zone)).key
    except (KeyError, ValueError, OSError):
        return "UTC"


def common_zone(zones: set[str]) -> str:
    """One zone for a column whose cells each have their own."""
    return next(iter(zones)) if len(zones) == 1 else "UTC" if zones else ""


def in_training_zone(name: str, seconds: Floats, given: str, trained: str, notices: list[str]) -> Floats:
    """Times of which only training's, or only these, have a zone: their clocks are taken to agree."""
    if bool(given) == bool(trained) or np.isnan(seconds).all():
        return seconds
    notices.append(zone_notice(name, given, trained))
    zone = zoneinfo.ZoneInfo(given or trained)
    steps, step_of = np.unique(np.clip(np.nan_to_num(seconds), *_CALENDAR) // _STEP, return_inverse=True)
    clocks = (_EPOCH + datetime.timedelta(seconds=step * _STEP) for step in steps.tolist())
    local = (zone.fromutc(at) if given else at for at in (clock.replace(tzinfo=zone) for clock in clocks))
    offsets = np.array([time.utcoffset() for time in local], "m8[s]").astype(np.float64)[step_of]
    return seconds + offsets if given else seconds - offsets


def zone_notice(name: str, given: str, trained: str) -> str:
    zone = given or trained
    if offset := _OFFSET_OF_ZONE.get(zone):
        zone = offset if zone.startswith("Etc/") else f"{zone} ({offset})"
    if given:
        return (
            f"Column {name!r} had no time zone in training but has {zone} here; the zone is dropped and the "
            f"clock times are kept. If training's times were in another zone, convert these to it."
        )
    return (
        f"Column {name!r} had the time zone {zone} in training but has none here; its times are read as "
        f"{zone}. If they are in another, give them their zone."
    )
