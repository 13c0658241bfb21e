"""Generates seeded cases about invented entities. The first n cases of a seed do not depend on the total."""

import random
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import count, islice
from typing import NamedTuple

from evenhand.datasets.cases import (
    Case,
    CaseClaim,
    CaseFact,
    CaseKind,
    CasePassage,
    ConflictCase,
    QuestionCase,
    make_rng,
)
from evenhand.datasets.lexicon import (
    fill_template,
    generate_conflicting_values,
    generate_person,
    generate_prose,
    generate_town,
    load_lexicon,
)
from evenhand_normalizers import Field, Record, Target, render

FORMATS: tuple[Target, ...] = ("text", "table", "infobox", "kg")


class _GeneratedEntity(NamedTuple):
    name: str
    domain: str
    facts: tuple[CaseFact, ...]

    def get_value(self, attribute: str) -> str:
        return next(fact.value for fact in self.facts if fact.attribute == attribute)


def conflicts(n: int, seed: int = 0, exclude: Set[str] = frozenset()) -> list[ConflictCase]:
    """Generate `n` conflicts, each about another entity that is not in `exclude`, cycling through the domains."""
    cases: list[ConflictCase] = []
    for entity, rng in islice(_iter_entities("conflict", seed, exclude), n):
        target, *other_facts = entity.facts
        template = load_lexicon().domains[entity.domain].attributes[target.attribute].value
        first, second = generate_conflicting_values(template, rng)
        # A value that also occurs in another fact would make answers ambiguous.
        while any(value in fact.value for value in (first, second) for fact in other_facts):
            first, second = generate_conflicting_values(template, rng)
        cases.append(
            ConflictCase(
                id=f"conflict-{seed}-{len(cases)}",
                entity=entity.name,
                domain=entity.domain,
                subject=entity.name,
                attribute=target.attribute,
                question=_generate_question(entity, target, rng),
                claims=(CaseClaim(value=first), CaseClaim(value=second)),
                facts=tuple(other_facts),
                place=generate_town(rng),
                fictional=True,
            )
        )
    return cases


def generate_questions(n: int, seed: int = 0, exclude: Set[str] = frozenset()) -> list[QuestionCase]:
    """Generate questions without a conflict: four chunks in mixed formats, about four entities of one domain."""
    cases: list[QuestionCase] = []
    for entity, rng in islice(_iter_entities("question", seed, exclude), n):
        attributes = {fact.attribute for fact in entity.facts[:3]}
        passages = []
        for subject, target in zip(
            [entity, *_generate_distractors(entity, 3, rng)], rng.sample(FORMATS, 4), strict=True
        ):
            facts = [fact for fact in subject.facts if fact.attribute in attributes]
            rng.shuffle(facts)
            if target == "text":
                passages.append(CasePassage(text=generate_prose(subject.name, subject.domain, facts, rng)))
            else:
                passages.append(CasePassage(text=render_facts(subject.name, facts, target)))
        rng.shuffle(passages)
        cases.append(
            QuestionCase(
                id=f"question-{seed}-{len(cases)}",
                entity=entity.name,
                domain=entity.domain,
                question=_generate_question(entity, entity.facts[0], rng),
                answers=(entity.facts[0].value,),
                passages=tuple(passages),
            )
        )
    return cases


def generate_multihop_questions(n: int, seed: int = 0) -> list[QuestionCase]:
    """Generate two-hop questions: one chunk names a person, and another has the answer about that person."""
    cases: list[QuestionCase] = []
    for entity, rng in islice(_iter_entities("multihop", seed, frozenset()), n):
        attributes = load_lexicon().domains[entity.domain].attributes
        role = rng.choice([name for name, templates in attributes.items() if templates.value == "{person}"])
        attribute = rng.choice(["birthplace", "employer", "residence", "university"])
        passages, answers = [], []
        for subject in [entity, *_generate_distractors(entity, 1, rng)]:
            person = _generate_entity("people", rng, subject.get_value(role))
            passages += [_generate_passage(subject, role, rng), _generate_passage(person, attribute, rng)]
            answers.append(person.get_value(attribute))
        rng.shuffle(passages)
        cases.append(
            QuestionCase(
                kind="multihop",
                id=f"multihop-{seed}-{len(cases)}",
                entity=entity.name,
                domain=entity.domain,
                question=f"What is the {attribute} of the {role} of {entity.name}?",
                answers=(answers[0],),
                passages=tuple(passages),
            )
        )
    return cases


GENERATORS: dict[CaseKind, Callable[[int, int], Sequence[Case]]] = {
    "conflict": conflicts,
    "question": generate_questions,
    "multihop": generate_multihop_questions,
}


def render_facts(subject: str, facts: Sequence[CaseFact], target: Target) -> str:
    return render([Record(subject, tuple(Field(fact.attribute, fact.value) for fact in facts), "name")], target)


def _iter_entities(kind: CaseKind, seed: int, exclude: Set[str]) -> Iterator[tuple[_GeneratedEntity, random.Random]]:
    domains = list(load_lexicon().domains)
    used_names = set(exclude)
    for index in count():
        rng = make_rng(kind, seed, index)
        entity = _generate_entity(domains[index % len(domains)], rng)
        while entity.name in used_names:
            # There are only a few thousand one-word names.
            entity = entity._replace(name=f"{generate_person(rng).split()[1]} {entity.name}")
        used_names.add(entity.name)
        yield entity, rng


def _generate_entity(domain: str, rng: random.Random, name: str = "") -> _GeneratedEntity:
    vocabulary = load_lexicon().domains[domain]
    facts = [
        CaseFact(attribute=attribute, value=fill_template(templates.value, rng))
        for attribute, templates in vocabulary.attributes.items()
    ]
    rng.shuffle(facts)
    return _GeneratedEntity(name or fill_template(rng.choice(vocabulary.names), rng), domain, tuple(facts))


def _generate_distractors(entity: _GeneratedEntity, n: int, rng: random.Random) -> list[_GeneratedEntity]:
    by_name = {entity.name: entity}
    while len(by_name) <= n:
        distractor = _generate_entity(entity.domain, rng)
        by_name.setdefault(distractor.name, distractor)
    return list(by_name.values())[1:]


def _generate_passage(entity: _GeneratedEntity, attribute: str, rng: random.Random) -> CasePassage:
    facts = [fact for fact in entity.facts if fact.attribute != attribute][:2]
    facts.insert(rng.randrange(3), CaseFact(attribute=attribute, value=entity.get_value(attribute)))
    text = generate_prose(entity.name, entity.domain, facts, rng)
    return CasePassage(text=text, title=entity.name, facts=tuple(facts))


def _generate_question(entity: _GeneratedEntity, fact: CaseFact, rng: random.Random) -> str:
    specific = load_lexicon().domains[entity.domain].attributes[fact.attribute].question
    return rng.choice([specific, specific, *load_lexicon().questions]).format(s=entity.name, a=fact.attribute)
