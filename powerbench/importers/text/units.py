"""The units of power, time and energy, by their spellings in lower case."""


def _by_spelling(sizes: dict[str, float]) -> dict[str, float]:
    """Return a table with an entry for every word in the keys of `sizes`."""
    return {spelling: size for spellings, size in sizes.items() for spelling in spellings.split()}


WATTS_PER_UNIT = _by_spelling(
    {
        "w watt watts": 1.0,
        "mw milliwatt milliwatts mwatt mwatts": 1e-3,
        "uw microwatt microwatts": 1e-6,
        "kw kilowatt kilowatts": 1e3,
    }
)
SECONDS_PER_UNIT = _by_spelling(
    {
        "s sec secs second seconds": 1.0,
        "ms msec msecs milli millis millisec millisecond milliseconds": 1e-3,
        "us usec usecs micro micros microsec microsecond microseconds": 1e-6,
        "ns nsec nsecs nano nanos nanosec nanosecond nanoseconds": 1e-9,
        "min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": 86_400.0,
    }
)
UNITS_PER_JOULE = _by_spelling(
    {"j joule joules": 1.0, "mj": 1e3, "uj": 1e6, "kj": 1e-3, "wh": 1 / 3600, "mwh": 1 / 3.6, "kwh": 1 / 3.6e6}
)
_OTHER_UNITS = {"%", "percent", "pct", "mhz", "hz", "mv", "ma", "db", "dbm", "mib", "mb", "rpm"}
_RARE_POWER_UNITS = {"dw", "cw", "nw", "hp"} | {
    prefix + watt for prefix in ("mega", "deci", "centi", "nano") for watt in ("watt", "watts")
}
"""These are recognised only so that they are refused, and never taken as watts."""
KNOWN_UNITS = {*WATTS_PER_UNIT, *SECONDS_PER_UNIT, *UNITS_PER_JOULE, *_OTHER_UNITS, *_RARE_POWER_UNITS}
