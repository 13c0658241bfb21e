"""Units and currencies by their written names."""

import re

from .model import Unit

DAY = 86400.0

# Dimension, then each size in the base unit with its names. Names are lower case; plurals in -s are implied.
_SIZES: dict[str, dict[float, str]] = {
    "length": {
        1e-9: "nm, nanometre, nanometer",
        1e-6: "µm, μm, micron, micrometre, micrometer",
        1e-3: "mm, millimetre, millimeter, мм, 毫米",
        1e-2: "cm, centimetre, centimeter, zentimeter, см, 厘米",
        1: "m, metre, meter, metern, mètre, metro, metri, м, метр, метра, метров, 米, メートル, 미터, متر, मीटर",
        1e3: "km, kilometre, kilometer, kilometern, kilomètre, kilómetro, км, 公里, 千米, キロメートル",
        0.0254: "in, inch, inches, ″",
        0.3048: "ft, foot, feet, ′",
        0.9144: "yd, yard",
        1609.344: "mi, mile",
        1852: "nmi, nautical mile",
    },
    "area": {
        1: "m2, m², sqm, sq m, square metre, square meter",
        1e4: "ha, hectare",
        1e6: "km2, km², sq km, square km, square kilometre, square kilometer, 平方公里",
        0.09290304: "ft2, ft², sqft, sq ft, square foot, square feet",
        4046.8564224: "acre",
        2589988.110336: "mi2, mi², sqmi, sq mi, square mile",
    },
    "volume": {
        1e-3: "ml, cc, cm3, cm³, millilitre, milliliter, мл",
        1e-2: "cl",
        0.1: "dl",
        1: "l, litre, liter, litro, л",
        1e3: "m3, m³, cubic metre, cubic meter",
        1e9: "hm3, hm³",
        0.0295735: "fl oz, fluid ounce",
        3.785411784: "gal, gallon",
        28.316846592: "cu ft, cubic foot, cubic feet",
    },
    "mass": {
        1e-9: "µg, μg, ug, mcg, microgram",
        1e-6: "mg, milligram, мг, 毫克",
        1e-3: "g, gram, gramme, gramm, gramo, 克",
        1: "kg, kilo, kilogram, kilogramme, kilogramm, кг, 公斤, 千克",
        1e3: "t, tonne, tonnen, ton, metric ton",
        0.028349523125: "oz, ounce",
        0.45359237: "lb, lbs, pound",
        6.35029318: "stone",
    },
    "duration": {
        1e-3: "ms, millisecond",
        1: "s, sec, secs, second",
        60: "min, mins, minute, minuten, minuto, минут, 分钟",
        3600: "h, hr, hrs, hour, stunde, stunden, heure, hora, часа, часов, 小时, 時間",
        DAY: "day, calendar day, tag, tage, tagen, jour, día, dia, giorni, dagen, дня, дней, 天",
        7 * DAY: "wk, week, woche, wochen, semaine, semana",
        30.4375 * DAY: "mo, month, monat, monate, monaten, mois, mes, meses, mesi, месяца, месяцев, 个月",
        365.25 * DAY: "yr, yrs, year, jahr, jahre, jahren, ans, año, anni, лет",
    },
    "working time": {1: "business day, working day, workday, werktage"},
    "speed": {1: "m/s", 1 / 3.6: "km/h, kph, kmh", 0.44704: "mph", 1852 / 3600: "kn, knot"},
    "pressure": {1: "pa", 100: "hpa, mbar", 1e3: "kpa", 1e6: "mpa", 1e5: "bar", 6894.757: "psi", 133.322: "mmhg"},
    "power": {1: "w, watt", 1e3: "kw, kilowatt", 1e6: "mw, megawatt", 1e9: "gw, gigawatt", 745.7: "hp, horsepower"},
    "energy": {1: "wh", 1e3: "kwh", 1e6: "mwh", 1e9: "gwh", 1 / 3.6: "kj", 1.16222: "kcal, calorie"},
    "charge": {1e-3: "mah", 1: "ah"},
    "voltage": {1e-3: "mv", 1: "v, volt", 1e3: "kv"},
    "current": {1e-3: "ma", 1: "amp, ampere"},
    "frequency": {1: "hz, hertz", 1e3: "khz", 1e6: "mhz", 1e9: "ghz", 1 / 60: "rpm"},
    "torque": {1: "n·m, newton metre, newton meter"},
    "data": {
        1: "byte",
        1e3: "kb, kilobyte",
        1e6: "mb, megabyte",
        1e9: "gb, gigabyte",
        1e12: "tb, terabyte",
        2**20: "mib",
        2**30: "gib",
    },
    "data rate": {1e3: "kbps", 1e6: "mbps, mbit/s", 1e9: "gbps, gbit/s"},
    "loudness": {1: "db, dba, decibel"},
    "activity": {1: "iu"},
    "share": {1: "%, ％, percent, per cent, pct, prozent, por ciento, pour cent", 0.01: "bps, basis point"},
}
_CURRENCIES = {
    "dollar": "$, us$, usd, dollar, us dollar, dólares, 美元",
    "euro": "€, eur, euro, евро, 欧元",
    "pound": "£, gbp, pounds sterling",
    "yen": "¥, ￥, jpy, yen, 円, cny, rmb, yuan, 元",
    "rupee": "₹, inr, rupee",
    "franc": "chf, franc, franken",
    "rouble": "₽, rub, rouble, ruble, руб, рублей",
    "won": "₩, krw, 원",
    "krona": "kr, sek, nok, dkk, kronor, kroner",
    "zloty": "zł, pln",
    "real": "r$, brl",
    "canadian dollar": "cad, c$, ca$",
    "australian dollar": "aud, a$, au$",
}


def _build_unit_table() -> dict[str, Unit]:
    named = [(names, Unit(dimension, size)) for dimension, sizes in _SIZES.items() for size, names in sizes.items()]
    named += [(names, Unit("money", currency=currency)) for currency, names in _CURRENCIES.items()]
    named += [
        ("¢, cent, ct, pence", Unit("money", 0.01)),
        ("°c, ° c, ℃, ºc, celsius, degrees celsius, degrees c, degrees centigrade", Unit("temperature")),
        ("°f, ° f, ℉, ºf, fahrenheit, degrees fahrenheit, degrees f", Unit("temperature", 5 / 9, -160 / 9)),
        ("kelvin", Unit("temperature", 1, -273.15)),
    ]
    units = {name: unit for names, unit in named for name in names.split(", ")}
    return {f"{name}s": unit for name, unit in units.items() if len(name) > 2 and name[-1].isalpha()} | units


UNITS = _build_unit_table()
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\u0e00-\u0e7f"
"""Scripts in which a word may touch the next one: Japanese, Chinese, Korean and Thai."""

_UNSPACED_NAMES = "|".join(sorted((name for name in UNITS if re.match(f"[{UNSPACED}]", name)), key=len, reverse=True))
_WORD = rf"[°º]?[^\W\d_{UNSPACED}]{{1,16}}[23$]?(?![^\W{UNSPACED}])"
_NAME = re.compile(rf"[ \xa0\u202f-]?({_WORD}|[%％$€£¥₹₽¢°℃℉′″]|{_UNSPACED_NAMES})(?:([ /·])({_WORD}))?")
_IN_AS_PREPOSITION = re.compile(r" (?!x |tall|long|wide|high|deep)\w")


def parse_unit_at(text: str, position: int) -> tuple[Unit, int] | None:
    """Return the unit written at `position`, and where it ends."""
    match = _NAME.match(text, position)
    if not match:
        return None
    if match[2] and (unit := UNITS.get(text[match.start(1) : match.end()].lower())):
        return unit, match.end()
    name = match[1].lower()
    if name == "in" and _IN_AS_PREPOSITION.match(text, match.end(1)):
        return None
    unit = UNITS.get(name)
    return (unit, match.end(1)) if unit else None


def get_unit_factors(dimension: str) -> list[float]:
    return list(_SIZES.get(dimension, ()))
