"""Countries and large regions: enough geography to see that a city and a country need not disagree."""

from importlib.resources import files

from .model import Relation

_STATES = {
    "united states": (
        "alabama al, alaska ak, arizona az, arkansas ar, california ca, colorado co, connecticut ct, delaware de, "
        "florida fl, hawaii hi, idaho id, illinois il, indiana in, iowa ia, kansas ks, kentucky ky, louisiana la, "
        "maine me, maryland md, massachusetts ma, michigan mi, minnesota mn, mississippi ms, missouri mo, montana "
        "mt, nebraska ne, nevada nv, new hampshire nh, new jersey nj, new mexico nm, new york ny, north carolina "
        "nc, north dakota nd, ohio oh, oklahoma ok, oregon or, pennsylvania pa, rhode island ri, south carolina "
        "sc, south dakota sd, tennessee tn, texas tx, utah ut, vermont vt, virginia va, washington wa, west "
        "virginia wv, wisconsin wi, wyoming wy, georgia ga"
    ),
    "canada": ("ontario on, quebec qc, british columbia bc, alberta ab, manitoba mb, saskatchewan sk, nova scotia ns"),
    "australia": ("queensland qld, new south wales nsw, tasmania tas, western australia wa"),
}
STATES = dict(state.rsplit(" ", 1) for listed in _STATES.values() for state in listed.split(", "))
_COUNTRY_OF = {state.rpartition(" ")[0]: country for country, listed in _STATES.items() for state in listed.split(", ")}
_CONTINENTS = frozenset(
    ["africa", "asia", "europe", "oceania", "north america", "south america", "scandinavia", "middle east"]
)
_AREAS = frozenset(["county", "province", "region", "district", "state", "prefecture", "oblast", "island", "empire"])

COUNTRIES: dict[str, str] = {}
"""Every name of a country or of its people, folded, to its first name."""
_DEMONYMS: set[str] = set()
_WITHIN: dict[str, str] = {}

for _line in files(__package__).joinpath("places.txt").read_text(encoding="utf-8").splitlines()[1:]:
    _entry, _, _parent = _line.partition(" > ")
    _names, _people = (part.split(", ") for part in _entry.split(" | "))
    COUNTRIES.update(dict.fromkeys(_names + _people, _names[0]))
    _DEMONYMS.update(set(_people) - set(_names))
    _WITHIN[_names[0]] = _parent


_INSIDE: dict[str, set[str]] = {}
for _line in files(__package__).joinpath("regions.txt").read_text(encoding="utf-8").splitlines()[1:]:
    _outer, _, _inner = _line.partition(": ")
    _INSIDE[_outer] = set(_inner.split(", "))
_REGIONS = {
    region for outer, inner in _INSIDE.items() if outer in COUNTRIES and outer != "hong kong" for region in inner
}


def relate_places(a: str, b: str) -> Relation | None:
    """Return how two folded names stand as places, or None when geography has nothing to say."""
    if a in COUNTRIES and b in COUNTRIES:
        a, b = COUNTRIES[a], COUNTRIES[b]
        if a == b:
            return "same"
        return "close" if _WITHIN[a] == b or _WITHIN[b] == a else "different"
    if b in _INSIDE.get(a.removesuffix(" city"), ()) or a in _INSIDE.get(b.removesuffix(" city"), ()):
        return "close"
    if STATES.get(a) == b or STATES.get(b) == a:
        return "same"
    state, country = (a, b) if b in COUNTRIES else (b, a)
    if state in STATES and country in COUNTRIES:
        return "close" if COUNTRIES[country] == _COUNTRY_OF[state] else "different"
    return "unknown" if _get_region_level(a) != _get_region_level(b) else None


def _get_region_level(name: str) -> int:
    if name in _CONTINENTS:
        return 4
    if name in COUNTRIES:
        # An adjective such as "French" names a nationality, a language or a cuisine, and contains no place.
        return 0 if name in _DEMONYMS else 3
    if name in STATES or name in _REGIONS:
        return 2
    return int(name.rpartition(" ")[2] in _AREAS or name.endswith(("shire", "north", "south", "east", "west", "coast")))
