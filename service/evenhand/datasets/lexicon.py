"""The case generator's vocabulary, and the invented names and values that are drawn from it."""

import calendar
import random
import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import yaml

from evenhand.datasets.cases import CaseFact
from evenhand.storage.model import StoredModel

_PLACEHOLDER = re.compile(r"\{([^}]+)\}")
# `calendar.month_name` depends on the locale, and cases must not.
_MONTHS = [month.name.capitalize() for month in calendar.Month]
_MIN_YEAR, _MAX_YEAR = 1900, 2020


class AttributeTemplates(NamedTuple):
    value: str
    question: str
    sentence: str
    other_sentence: str


class DomainVocabulary(StoredModel):
    names: list[str]
    agencies: list[str]
    attributes: dict[str, AttributeTemplates]


class CaseLexicon(StoredModel):
    syllables: dict[str, list[str]]
    first_names: dict[str, dict[str, list[str]]]
    handles: dict[str, list[str]]
    mastheads: list[str]
    agencies: list[str]
    choices: dict[str, list[str]]
    sentences: list[str]
    questions: list[str]
    domains: dict[str, DomainVocabulary]


@cache
def load_lexicon() -> CaseLexicon:
    return CaseLexicon.model_validate(yaml.safe_load(files("evenhand.datasets").joinpath("lexicon.yaml").read_bytes()))


def generate_word(rng: random.Random, ending: str = "end") -> str:
    return "".join(rng.choice(load_lexicon().syllables[part]) for part in ("start", "middle", ending))


def generate_town(rng: random.Random) -> str:
    return generate_word(rng, "town")


def generate_person(rng: random.Random, gender: str = "", generation: str = "") -> str:
    by_generation = load_lexicon().first_names[gender or rng.choice(["female", "male"])]
    return f"{rng.choice(by_generation[generation or rng.choice(list(by_generation))])} {generate_word(rng)}"


def fill_template(template: str, rng: random.Random) -> str:
    return _PLACEHOLDER.sub(lambda match: _generate_value(match[1], rng), template)


def generate_conflicting_values(template: str, rng: random.Random) -> tuple[str, str]:
    """Return two plausible values for `template`, of which neither contains the other."""
    prefix, placeholder, suffix = _PLACEHOLDER.split(template)
    while True:
        first = _generate_value(placeholder, rng)
        second = _perturb_value(placeholder, first, rng)
        if first not in second and second not in first:
            pair = [prefix + first + suffix, prefix + second + suffix]
            rng.shuffle(pair)
            return pair[0], pair[1]


def generate_prose(subject: str, domain: str, facts: Sequence[CaseFact], rng: random.Random) -> str:
    """Return one sentence for each of `facts`, in order."""
    lexicon = load_lexicon()
    attributes = lexicon.domains[domain].attributes if domain in lexicon.domains else {}
    sentences = []
    for fact in facts:
        specific = attributes[fact.attribute][2:] if fact.attribute in attributes else ()
        template = rng.choice(specific if specific and rng.random() < 0.7 else lexicon.sentences)
        sentences.append(template.format(s=subject, a=fact.attribute, v=fact.value))
    return " ".join(sentences)


def _generate_value(placeholder: str, rng: random.Random) -> str:
    match placeholder:
        case "person":
            return generate_person(rng)
        case "town":
            return generate_town(rng)
        case "word":
            return generate_word(rng)
        case "year":
            return str(rng.randint(_MIN_YEAR, _MAX_YEAR))
        case "date":
            return _generate_date(rng.randint(1950, 2004), rng)
        case _ if placeholder in load_lexicon().choices:
            return rng.choice(load_lexicon().choices[placeholder])
    low, high = placeholder.split("-")
    return _format_number(rng.uniform(float(low), float(high)), placeholder)


def _perturb_value(placeholder: str, value: str, rng: random.Random) -> str:
    direction = rng.choice((-1, 1))
    if placeholder == "year":
        return str(min(int(value) + direction * rng.randint(1, 30), _MAX_YEAR))
    if placeholder == "date":
        return _generate_date(int(value[-4:]) + rng.randint(-1, 1), rng)
    if placeholder[0].isdigit():
        return _format_number(float(value.replace(",", "")) * (1 + direction * rng.uniform(0.06, 0.2)), placeholder)
    return _generate_value(placeholder, rng)


def _format_number(number: float, placeholder: str) -> str:
    return f"{number:.1f}" if "." in placeholder else f"{round(number):,}"


def _generate_date(year: int, rng: random.Random) -> str:
    month = rng.randint(1, 12)
    return f"{rng.randint(1, calendar.monthrange(year, month)[1])} {_MONTHS[month - 1]} {year}"
