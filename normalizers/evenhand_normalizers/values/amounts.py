"""Comparing two amounts, allowing for units, rounding, ranges and hedges."""

from math import inf, isclose

from .model import Quantity, Relation, Unit
from .units import UNITS, get_unit_factors

_ROUNDED = 0.1
"""The most that dropping written digits may change an amount. Beyond it, 1 against 1.4 is a disagreement."""
_HEDGED = 0.05
_CONVERTED = 0.025
"""Slack for months against days, and for gigabytes of 1000 or 1024 megabytes."""
_PLAIN = Unit("")


def relate_quantities(a: Quantity, b: Quantity) -> Relation:
    if _have_different_denominators(a, b):
        return "unknown"
    if a.unit and b.unit:
        a, b = _resolve_pounds(a, b), _resolve_pounds(b, a)
        if not _are_convertible(a.unit or _PLAIN, b.unit or _PLAIN):
            return "unknown"
    relation = _relate_intervals(a, b)
    if relation != "different":
        return relation
    if any(
        _relate_intervals(x, y) != "different"
        for x in _get_interpretations(a)
        for y in _get_interpretations(b)
        if (x, y) != (a, b)
    ):
        return "unknown"
    return "unknown" if _may_omit_unit(a, b) or _may_omit_unit(b, a) else "different"


def _have_different_denominators(a: Quantity, b: Quantity) -> bool:
    if bool(a.per) == bool(b.per):
        return a.per != b.per
    # $20 a month may be how $249 is paid.
    return a.unit == b.unit and max(a.high, b.high) > 3 * min(a.high, b.high) > 0


def _resolve_pounds(a: Quantity, b: Quantity) -> Quantity:
    """Beside sterling, "pounds" is money."""
    return a._replace(unit=b.unit) if a.unit == UNITS["pound"] and b.unit == UNITS["£"] else a


def _are_convertible(a: Unit, b: Unit) -> bool:
    return a.dimension == b.dimension and (a.currency == b.currency or not a.currency or not b.currency)


def _get_interpretations(quantity: Quantity) -> list[Quantity]:
    if quantity.other is None:
        return [quantity]
    step = quantity.step * quantity.other / quantity.low
    return [quantity, quantity._replace(low=quantity.other, high=quantity.other, step=step)]


def _relate_intervals(a: Quantity, b: Quantity) -> Relation:
    converted = bool(a.unit and b.unit and a.unit[:3] != b.unit[:3])
    (a_low, a_high, a_tolerance), (b_low, b_high, b_tolerance) = (
        _get_interval(a, b, converted),
        _get_interval(b, a, converted),
    )
    if isclose(a_low, b_low, abs_tol=1e-12, rel_tol=1e-14) and isclose(a_high, b_high, abs_tol=1e-12, rel_tol=1e-14):
        return "same" if a.hedge == b.hedge else "close"
    # The coarser number may be the finer one rounded. Two equally coarse numbers simply differ.
    tolerance = max(a_tolerance, b_tolerance) * (1 + 1e-9)
    if not converted and (a_low < b_low) == (a_tolerance > b_tolerance):
        tolerance *= 1 - 1e-6  # A half rounds up, so 99.9 is not 99.95 rounded.
    if abs(a_low - b_low) <= tolerance and abs(a_high - b_high) <= tolerance:
        return "same" if converted and not a.hedge and not b.hedge else "close"
    return _relate_bounds(a._replace(low=a_low, high=a_high), b._replace(low=b_low, high=b_high))


def _relate_bounds(a: Quantity, b: Quantity) -> Relation:
    """Relate two unequal quantities in one unit, of which one may be a range or a bound that contains the other."""
    if a.low < a.high and b.low < b.high:
        return "different"
    a_low, a_high = (-inf if a.hedge == "under" else a.low), (inf if a.hedge == "over" else a.high)
    b_low, b_high = (-inf if b.hedge == "under" else b.low), (inf if b.hedge == "over" else b.high)
    if a_low > b_high or b_low > a_high:
        return "different"
    return "unknown" if {a.hedge, b.hedge} & {"over", "under"} else "close"


def _get_interval(quantity: Quantity, other: Quantity, converted: bool) -> tuple[float, float, float]:
    """Return both ends in the base unit, and how far the true amount may lie from them."""
    unit = quantity.unit if converted and quantity.unit else _PLAIN
    size = abs(quantity.high)
    if quantity.ordinal or (quantity.year and other.year):
        tolerance = 5.0 if quantity.hedge == "about" else 0.0
    elif quantity.hedge == "about":
        tolerance = max(_get_rounding_step(quantity) / 2, size * _HEDGED)
    else:
        zeros = min(_get_rounding_step(quantity) / 2, size * _get_trailing_zero_tolerance(quantity, other, converted))
        tolerance = max(zeros, quantity.step / 2 if unit.offset else min(quantity.step / 2, size * _ROUNDED))
        if converted and unit.dimension in ("duration", "data"):
            tolerance = max(tolerance, size * _CONVERTED)
    return quantity.low * unit.factor + unit.offset, quantity.high * unit.factor + unit.offset, tolerance * unit.factor


def _get_trailing_zero_tolerance(quantity: Quantity, other: Quantity, converted: bool) -> float:
    """Return the relative error that trailing zeros may hide, as those of 48,000 do for 48,210."""
    size = abs(quantity.high)
    if any(unit and unit.dimension == "money" for unit in (quantity.unit, other.unit)):
        return 0.0
    # A number with one significant digit, such as 1,000, is more often a limit or a dose than an estimate.
    if not converted and size < 10 * _get_rounding_step(quantity):
        return 0.01
    return 0.05 if size >= 1000 else 0.025


def _get_rounding_step(quantity: Quantity) -> float:
    step = quantity.step
    while quantity.high and step >= 1 and round(quantity.high) % (step * 10) == 0:
        step *= 10
    return step


def _may_omit_unit(bare: Quantity, full: Quantity) -> bool:
    """Return whether a number without its unit or scale, such as 180 beside 1.8 m, could be the other."""
    if bare.year or not bare.high or not full.high:
        return False
    ratios = [1e3, 1e6, 1e9] if bare.step <= 1 < full.step else []
    if full.unit and not bare.unit:
        ratios += [size / full.unit.factor for size in get_unit_factors(full.unit.dimension)]
        ratios += [100] if full.unit.dimension == "share" else []
    tolerance = max(full.step / 2, abs(full.high) * 0.002)
    return any(abs(bare.high * ratio - full.high) <= tolerance for ratio in ratios if ratio != 1)
