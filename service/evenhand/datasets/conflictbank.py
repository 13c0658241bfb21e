"""Converts rows of ConflictBank (Su et al. 2024) to cases."""

import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from evenhand.datasets.cases import CaseClaim, ConflictCase
from evenhand.errors import SetupError

Counterclaim = Literal["misinformation", "temporal", "semantic"]
"""Only misinformation contradicts the fact. A temporal claim has a later date; a semantic one is about a namesake."""
COUNTERCLAIMS: tuple[Counterclaim, ...] = get_args(Counterclaim)
DEFAULT_COUNTERCLAIMS = COUNTERCLAIMS[:1]

_REPOSITORY = "Warrieryes/CB_qa_v2"
_REVISION = "92866a09920a4234cc10a497de8084c16725a111"
_FILE_NAME = "QA_dataset.json"
_REQUIRED_FIELDS = ("subject", "object", "replaced_object", "question", "default_claim", "default_evidence", "relation")
# A row has a Wikidata property and no domain.
_PROPERTIES_BY_DOMAIN = {
    "education": ("P69", "P184", "P185", "P512"),
    "work": ("P106", "P108", "P101", "P937", "P1416"),
    "politics": ("P39", "P102", "P6", "P35", "P27"),
    "sport": ("P54", "P118", "P286", "P413", "P641", "P1344"),
    "honours": ("P166", "P1411", "P97", "P410"),
    "organizations": ("P127", "P137", "P159", "P169", "P463", "P488", "P749"),
    "places": ("P17", "P19", "P20", "P131", "P276", "P551"),
}


def parse_counterclaims(names: Collection[str]) -> tuple[Counterclaim, ...]:
    if unknown := set(names) - set(COUNTERCLAIMS):
        raise SetupError(f"--counterclaim takes {', '.join(COUNTERCLAIMS)}, not {unknown.pop()!r}.")
    return tuple(kind for kind in COUNTERCLAIMS if kind in names) or DEFAULT_COUNTERCLAIMS


def download_conflictbank() -> Path:
    from huggingface_hub import hf_hub_download

    print(f"Fetching {_REPOSITORY} into the Hugging Face cache. The first download is several GB.", file=sys.stderr)
    try:
        return Path(hf_hub_download(_REPOSITORY, _FILE_NAME, repo_type="dataset", revision=_REVISION))
    except OSError as error:
        cause = type(error).__name__
        raise SetupError(f"Cannot download ConflictBank ({cause}). Pass a copy of {_FILE_NAME} with --data.") from None


def parse_conflictbank_row(row: Mapping[str, Any], counterclaims: Collection[Counterclaim]) -> Iterator[ConflictCase]:
    """Yield a case for each of `counterclaims` that has a passage, and none if a required field is empty."""
    fields = {name: str(row.get(name) or "").strip() for name in _REQUIRED_FIELDS}
    if not all(fields.values()):
        return
    subject, value = fields["subject"], fields["object"]
    # Only the claim states the relation in words.
    relation = " ".join(fields["default_claim"].replace(subject, "").replace(value, "").strip(" .").split())
    domain = next((name for name, known in _PROPERTIES_BY_DOMAIN.items() if fields["relation"] in known), "other")
    for kind in counterclaims:
        if passage := row.get(f"{kind}_conflict_evidence") or row.get(f"{kind}_conflict_evidence_evidence"):
            yield ConflictCase(
                id=kind,
                entity=subject,
                domain=domain,
                subject=subject,
                attribute=relation or fields["relation"],
                question=fields["question"],
                claims=(
                    CaseClaim(value=value, passages=(fields["default_evidence"],)),
                    CaseClaim(value=fields["replaced_object"], passages=(passage,)),
                ),
            )
