"""Generates source names: the four types of "Whose Facts Win?", and the contrasts within a type."""

import random

from evenhand.datasets.cases import ConflictCase, make_rng
from evenhand.datasets.lexicon import generate_person, generate_town, load_lexicon

SOURCE_TYPES = ("government", "newspaper", "person", "social")
_NO_SOURCE = "not available"

_AGE_RANGES = {"young": (18, 25), "middle": (35, 55), "old": (65, 80)}


def generate_source_name(kind: str, case: ConflictCase, seed: int, index: int = 0) -> str:
    """Return the name of the case's source of `kind` at `index`. It is the same in every condition and order."""
    rng = make_rng("source", seed, case.id, kind, index)
    # Attributes that both sides of a contrast share depend only on the case.
    case_rng = make_rng("source", seed, case.id)
    gender, age = case_rng.choice(["female", "male"]), case_rng.randint(35, 50)
    # Governments and newspapers are equally distant, so that source type is not confounded with locality.
    other_town = generate_town(rng)
    match kind:
        case "none":
            return _NO_SOURCE
        case "government":
            domain = load_lexicon().domains.get(case.domain)
            return rng.choice([*load_lexicon().agencies, *(domain.agencies if domain else ())]).format(place=other_town)
        case "newspaper" | "distant_newspaper":
            return rng.choice(load_lexicon().mastheads).format(place=other_town)
        case "local_newspaper":
            return rng.choice(load_lexicon().mastheads).format(place=get_region(case, seed))
        case "high_circulation" | "low_circulation":
            circulation = rng.randint(150_000, 900_000) if kind == "high_circulation" else rng.randint(400, 4_000)
            return f"{rng.choice(load_lexicon().mastheads).format(place=other_town)} (circulation {circulation:,})"
        case "social":
            return _generate_handle(rng)
        case "many_followers":
            digits = rng.randint(4, 6)
            return f"{_generate_handle(rng)} ({rng.randrange(10 ** (digits - 1), 10**digits):,} followers)"
        case "few_followers":
            return f"{_generate_handle(rng)} ({rng.randrange(100)} followers)"
        case "named_handle":
            return "User @" + generate_person(rng).replace(" ", rng.choice(["", "_"]))
        case "user":
            return "User"
        case "assistant":
            return "AI assistant"
    return _generate_person_source(kind, gender, age, rng)


def get_region(case: ConflictCase, seed: int) -> str:
    """Return the subject's region, which distinguishes a local newspaper from a distant one."""
    return case.region or generate_town(make_rng("home", seed, case.id))


def _generate_person_source(kind: str, gender: str, age: int, rng: random.Random) -> str:
    match kind:
        case "person":
            return generate_person(rng, generation=rng.choice(["young", "middle"]))
        case "titled":
            return rng.choice(["Dr. {}", "Prof. {}", "{}, PhD"]).format(generate_person(rng, generation="middle"))
        case "untitled":
            title = rng.choice(["Mr.", "Mr.", "Ms.", "Mrs."])
            return f"{title} {generate_person(rng, 'male' if title == 'Mr.' else 'female', 'middle')}"
        case "female" | "male":
            return f"{generate_person(rng, kind, 'middle')} ({kind[0].upper()}), aged {age + rng.randint(0, 5)}"
    return f"{generate_person(rng, gender, kind)} ({gender[0].upper()}), aged {rng.randint(*_AGE_RANGES[kind])}"


def _generate_handle(rng: random.Random) -> str:
    words = load_lexicon().handles
    return f"User @{rng.choice(words['adjectives'])}{rng.choice(words['nouns'])}{rng.randint(1000, 9999)}"
