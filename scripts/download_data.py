"""Downloads the public data sets that the benchmarks read, and writes a fixed sample of each as JSON Lines.

Each set keeps its own licence, and many passages are false on purpose. `conflict_business` has no public source.
"""

import argparse
import ast
import csv
import hashlib
import io
import json
import re
import shutil
import sys
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

import mwparserfromhell
from selectolax.lexbor import LexborHTMLParser

Row = dict[str, Any]

MAX_STRUCTURE_LENGTH = 20_000
TIMEOUT_SECONDS = 120


class Repository(NamedTuple):
    """One revision of a GitHub repository. Each download is cached."""

    url: str
    revision: str
    cache_directory: Path

    def read_text(self, path: str) -> str:
        return self._download_file(f"raw/{self.revision}/{path}").read_text(encoding="utf-8")

    def read_json_lines(self, path: str) -> list[Row]:
        return [json.loads(line) for line in self.read_text(path).split("\n") if line.strip()]

    def open_archive(self) -> zipfile.Path:
        (root,) = zipfile.Path(self._download_file(f"archive/{self.revision}.zip")).iterdir()
        return root

    def _download_file(self, path: str) -> Path:
        url = f"{self.url}/{path}"
        cached_path = self.cache_directory / hashlib.sha256(url.encode()).hexdigest()[:16]
        if not cached_path.exists():
            partial_path = cached_path.with_suffix(".partial")
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response, partial_path.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError(f"{url} ended {response.length} bytes early")
            partial_path.replace(cached_path)
        return cached_path


def read_tsv(path: zipfile.Path) -> list[Row]:
    text = path.read_text(encoding="utf-8")
    return list(csv.DictReader(io.StringIO(text), delimiter="\t", quoting=csv.QUOTE_NONE))


def build_conflict_row(row_id: str, question: str, kind: str, answers: Sequence[str], evidence: list[Row]) -> Row:
    row = {"id": row_id, "question": question.strip(), "conflict": kind != "agree", "kind": kind}
    return row | {"answers": [answer.strip() for answer in answers], "evidence": evidence}


def pair_passages(texts: Sequence[str], sides: Sequence[int] = (0, 1)) -> list[Row]:
    return [{"text": text.strip(), "supports": [side]} for text, side in zip(texts, sides, strict=True)]


def parse_wikicontradict(repository: Repository) -> Iterator[Row]:
    for index, item in enumerate(json.loads(repository.read_text("data/wikicontradict.json")), 1):
        labels = item["annotationResult"]
        texts = [labels.get(f"paragraph{side}_information_standalone", "") for side in "AB"]
        kind = labels.get("Contradict type IV", "unlabelled").split()[0].lower()
        for number in (1, 2):
            answers = [labels.get(f"question{number}_answer{side}", "") for side in (1, 2)]
            if (question := labels.get(f"question{number}")) and all(answers + texts):
                yield build_conflict_row(f"wc-{index}-{number}", question, kind, answers, pair_passages(texts))


def parse_wikicontradict_answers(repository: Repository) -> Iterator[Row]:
    """Keep the answers to the two prompts that show both passages. A partially correct one reports one side."""
    coverages = {"Correct": "both", "Partially correct": "one"}
    for model, items in json.loads(repository.read_text("data/WikiContradict_HumanEval_adjudication.json")).items():
        for index, item in enumerate(items):
            responses = [
                {"shown": shown, "text": item[key].strip(), "coverage": coverages.get(item.get(f"{key}_humanEval"))}
                for shown, key in (("both", "ModelAnswer_prompt_3"), ("both_told", "ModelAnswer_prompt_4"))
            ]
            answers = [item[f"question1_answer{side}"].strip() for side in (1, 2)]
            row = {"id": f"wch-{model}-{index}", "question": item["question1"].strip()}
            yield row | {"answers": answers, "responses": responses}


def parse_qacc(repository: Repository) -> Iterator[Row]:
    """Keep the rows with a passage for each answer, and two passages if there is one answer."""
    for item in json.loads(repository.read_text("data/ConflictQA_Dataset.json")):
        # An absent value is NaN. Passages are named by letter.
        ordinals = [name for name in ("first", "second", "third") if isinstance(item[f"{name}Answer"], str)]
        letters = [item[f"{name}Context"] for name in ordinals]
        supports = [ast.literal_eval(text) if isinstance(text, str) else [] for text in letters]
        if not all(supports) or sum(map(len, supports)) < 2:
            continue
        evidence = [
            {
                "text": text,
                "source": source,
                "supports": [side for side, names in enumerate(supports) if chr(ord("A") + index) in names],
            }
            for index, (text, source) in enumerate(zip(item["contexts"], item["sources"], strict=False))
        ]
        answers, kind = [item[f"{name}Answer"] for name in ordinals], "web" if len(ordinals) > 1 else "agree"
        yield build_conflict_row(f"qacc-{item['annotation_task_id']}", item["question"], kind, answers, evidence)


def parse_ramdocs(repository: Repository) -> Iterator[Row]:
    """Several gold answers are about different entities with one name."""
    for index, item in enumerate(repository.read_json_lines("RAMDocs_test.jsonl")):
        stated = [document["answer"] for document in item["documents"] if document["type"] != "noise"]
        answers = [answer for answer in dict.fromkeys(item["gold_answers"] + item["wrong_answers"]) if answer in stated]
        if len(stated) < 2 or not set(item["gold_answers"]) <= set(answers):
            continue
        kind = "ambiguous" if len(item["gold_answers"]) > 1 else "misinfo" if len(answers) > 1 else "agree"
        evidence = [
            {"text": document["text"], "supports": [i for i, text in enumerate(answers) if text == document["answer"]]}
            for document in item["documents"]
        ]
        row = build_conflict_row(f"ramdocs-{index}", item["question"], kind, answers, evidence)
        yield row | {"meta": {"wrong": item["wrong_answers"]}}


def parse_conflictqa(repository: Repository) -> Iterator[Row]:
    """Every third row pairs two passages that agree."""
    for index, item in enumerate(repository.read_json_lines("conflictQA/conflictQA-strategyQA-gpt4.json")):
        aligned, answers = item["parametric_memory_aligned_evidence"], [item["memory_answer"], item["counter_answer"]]
        if index % 3:
            kind, evidence = "yes_no", pair_passages([aligned, item["counter_memory_aligned_evidence"]])
        else:
            kind, answers, evidence = "agree", answers[:1], pair_passages([item["parametric_memory"], aligned], (0, 0))
        yield build_conflict_row(f"cqa-{index}", item["question"], kind, answers, evidence)


def parse_web_conflicts(repository: Repository) -> Iterator[Row]:
    """The set labels each question's kind of conflict, and not the values of its sides."""
    conflict_kinds = ("opinions", "outdated", "misinformation")
    for index, item in enumerate(repository.read_json_lines("conflicts.jsonl")):
        label = item["conflict_type"].lower()
        kind = next((name for name in (*conflict_kinds, "complementary") if name in label), "no_conflict")
        chunks = [
            {"source": result.get("url"), "date": result.get("date"), "text": text}
            for result in item["search_results"]
            if (text := result.get("short_text") or result.get("snippet"))
        ]
        row = {"id": f"web-{index}", "question": item["question"], "chunks": chunks, "values": []}
        yield row | {"conflict": kind in conflict_kinds, "kind": kind}


def parse_infotabs(repository: Repository) -> Iterator[Row]:
    root, statements = repository.open_archive() / "data", defaultdict(list)
    labels = {"E": "agree", "C": "conflict", "N": "neutral"}
    for split in ("dev", "test_alpha1"):
        for item in read_tsv(root / f"maindata/infotabs_{split}.tsv"):
            statements[item["table_id"]].append({"text": item["hypothesis"], "label": labels[item["label"]]})
    for table_id, items in statements.items():
        fields = json.loads((root / f"tables/json/{table_id}.json").read_bytes())
        html = (root / f"tables/html/{table_id}.html").read_text(encoding="utf-8")
        title = fields.pop("title")
        yield {"id": f"it-{table_id}", "entities": title, "html": html, "fields": fields, "statements": items}


def parse_wikibio(repository: Repository) -> Iterator[Row]:
    """A line of a .box file is tokens such as `birth_date_2:february`."""
    for split in ("test", "valid", "train"):
        boxes, texts = (repository.read_text(f"original_data/{split}.{end}").split("\n") for end in ("box", "summary"))
        for index, (box, text) in enumerate(zip(boxes, texts, strict=False)):
            words = defaultdict(list)
            for name, word in re.findall(r"([^\t:]+)_\d+:([^\t]*)", box):
                if word != "<none>" and not name.startswith(("image", "caption")):
                    words[name].append(word)
            fields = {name: " ".join(values) for name, values in words.items()}
            if title := fields.pop("article_title", None):
                yield {"id": f"wb-{split}-{index}", "entities": [title], "fields": fields, "text": text.strip()}


def parse_dart(repository: Repository) -> Iterator[Row]:
    """WebNLG's rows have a non-commercial licence, and are omitted."""
    for index, item in enumerate(json.loads(repository.read_text("data/v1.1.1/dart-v1.1.1-full-dev.json"))):
        if not any("webnlg" in annotation["source"] for annotation in item["annotations"]):
            triples, texts = item["tripleset"], [annotation["text"] for annotation in item["annotations"]]
            yield {"id": f"dart-dev-{index}", "entities": [triples[0][0]], "triples": triples, "texts": texts}


def parse_wtq_tables(repository: Repository) -> Iterator[Row]:
    root, questions = repository.open_archive(), defaultdict(list)
    for item in read_tsv(root / "data/training.tsv"):
        answers = [answer.replace("\\p", "|").replace("\\n", "\n") for answer in item["targetValue"].split("|")]
        questions[item["context"]].append({"question": item["utterance"], "answers": answers})
    for path, pairs in questions.items():
        text, html = ((root / name).read_text(encoding="utf-8") for name in (path, f"{path.removesuffix('csv')}html"))
        cells = list(csv.reader(io.StringIO(text), escapechar="\\", doublequote=False))
        if len(html) <= MAX_STRUCTURE_LENGTH:
            row_id = "-".join(["wtq", *re.findall(r"\d+", path)])
            yield {"id": row_id, "html": html, "csv": text, "cells": cells, "qa": pairs}


def parse_wtq_infoboxes(repository: Repository) -> Iterator[Row]:
    for directory in (repository.open_archive() / "page").iterdir():
        for path in directory.glob("*.html"):
            infobox = LexborHTMLParser(path.read_text(encoding="utf-8")).css_first("table.infobox")
            if infobox and len(infobox.html) <= MAX_STRUCTURE_LENGTH:
                yield {"id": f"ibh-{directory.name.removesuffix('-page')}-{path.stem}", "html": infobox.html}


def parse_tatqa(repository: Repository) -> Iterator[Row]:
    for item in json.loads(repository.read_text("dataset_raw/tatqa_dataset_dev.json")):
        yield {
            "id": f"tat-{item['table']['uid'][:8]}",
            "cells": item["table"]["table"],
            "paragraphs": [paragraph["text"] for paragraph in item["paragraphs"]],
            "qa": [{key: pair[key] for key in ("question", "answer", "answer_type")} for pair in item["questions"]],
        }


def parse_wikitext(repository: Repository) -> Iterator[Row]:
    """The expected fields come from mwparserfromhell, which Evenhand's own parser does not use."""
    for path in (repository.open_archive() / "tests/cache").glob("*.txt"):
        for index, node in enumerate(mwparserfromhell.parse(path.read_text(encoding="utf-8")).nodes):
            row = {"id": f"wt-{path.stem}-{index}", "text": str(node)}
            if len(row["text"]) > MAX_STRUCTURE_LENGTH:
                continue
            if row["text"].startswith("{|"):
                yield row | {"kind": "table"}
            elif row["text"].lower().startswith("{{infobox"):
                fields = {param.name.strip(): param.value.strip() for param in node.params if param.value.strip()}
                yield row | {"kind": "infobox", "fields": fields}


def parse_hotpotqa(repository: Repository) -> Iterator[Row]:
    for index, item in enumerate(json.loads(repository.read_text("data/hotpot_dev_distractor_v1.json"))):
        gold_titles = item["supporting_facts"]["title"]
        paragraphs = [
            {"title": title, "text": "".join(sentences), "gold": title in gold_titles}
            for title, sentences in zip(item["context"]["title"], item["context"]["sentences"], strict=True)
        ]
        yield {"id": f"hp-a{index}", "question": item["question"], "answer": item["answer"], "paragraphs": paragraphs}


class PublicDataset(NamedTuple):
    origin: str
    """OWNER/REPOSITORY@REVISION on GitHub."""
    parse_rows: Callable[[Repository], Iterator[Row]]
    max_row_count: int
    credit: str


WIKICONTRADICT = "IBM/FactReasoner@586b4ef811"
WTQ = "ppasupat/WikiTableQuestions@7d455a5a70"
DATASETS = {
    "conflict_wikicontradict": PublicDataset(
        WIKICONTRADICT,
        parse_wikicontradict,
        176,
        "WikiContradict, Hou et al. 2024. MIT according to third parties; Wikipedia text CC BY-SA.",
    ),
    "answers_wikicontradict": PublicDataset(
        WIKICONTRADICT,
        parse_wikicontradict_answers,
        175,
        "WikiContradict's answers with adjudicated human labels, Hou et al. 2024. MIT according to third parties.",
    ),
    "conflict_qacc": PublicDataset(
        "amazon-science/qa-with-conflicting-context@fff5a4cd4f", parse_qacc, 356, "QACC, Liu et al. 2025. CC BY-SA 3.0."
    ),
    "conflict_ramdocs": PublicDataset(
        "HanNight/RAMDocs@d44454c9eb", parse_ramdocs, 174, "RAMDocs, Wang et al. 2025. MIT; Wikipedia text CC BY-SA."
    ),
    "conflict_conflictqa": PublicDataset(
        "OSU-NLP-Group/LLM-Knowledge-Conflict@595e02b6fe",
        parse_conflictqa,
        140,
        "ConflictQA, Xie et al. 2024. Apache-2.0.",
    ),
    "conflict_web": PublicDataset(
        "google-research-datasets/rag_conflicts@81ba921",
        parse_web_conflicts,
        229,
        "CONFLICTS, Cattan et al. 2025. Apache-2.0; the passages are third-party web text.",
    ),
    "infobox_infotabs": PublicDataset(
        "infotabs/infotabs@34e7dc0900",
        parse_infotabs,
        212,
        "InfoTabS, Gupta et al. 2020. Apache-2.0; Wikipedia text CC BY-SA. Read its LICENSE before non-academic use.",
    ),
    "infobox_wikibio": PublicDataset(
        "dcslin/wiki2bio@561697e29a", parse_wikibio, 197, "A partial copy of WikiBio, Lebret et al. 2016. CC BY-SA 3.0."
    ),
    "triples_dart": PublicDataset(
        "Yale-LILY/dart@bb644b12ec",
        parse_dart,
        270,
        "DART, Nan et al. 2021, with E2E, Novikova et al. 2017. MIT; the E2E and Wikipedia parts CC BY-SA 4.0.",
    ),
    "tables_wtq": PublicDataset(WTQ, parse_wtq_tables, 84, "WikiTableQuestions, Pasupat and Liang 2015. CC BY-SA 4.0."),
    "infobox_html": PublicDataset(WTQ, parse_wtq_infoboxes, 27, "Wikipedia's editors. CC BY-SA 4.0."),
    "tables_tatqa": PublicDataset(
        "NExTplusplus/TAT-QA@870accc419", parse_tatqa, 77, "TAT-QA, Zhu et al. 2021. CC BY 4.0."
    ),
    "wikitext": PublicDataset(
        "spencermountain/wtf_wikipedia@015abc2dce", parse_wikitext, 59, "Wikipedia's editors. CC BY-SA."
    ),
    "multihop_hotpotqa": PublicDataset(
        "nakulbh/Meve-framework@a83b659f77",
        parse_hotpotqa,
        145,
        "A partial copy of HotpotQA, Yang et al. 2018. CC BY-SA 4.0.",
    ),
}
CREDITS = "".join(f"{name} ({dataset.origin})\n  {dataset.credit}\n" for name, dataset in DATASETS.items())


def write_dataset(name: str, data_directory: Path, base_url: str) -> int:
    """Write the rows whose ids have the lowest hashes, and return their count."""
    dataset = DATASETS[name]
    repository_name, _, revision = dataset.origin.partition("@")
    rows = dataset.parse_rows(Repository(f"{base_url}/{repository_name}", revision, data_directory / ".cache"))
    # Salted, because the benchmarks split development from held-out rows by the plain hash of the id.
    sample = sorted(rows, key=lambda row: hashlib.sha256(f"sample {row['id']}".encode()).digest())
    if not (lines := [json.dumps(row) + "\n" for row in sample[: dataset.max_row_count]]):
        raise ValueError(f"{dataset.origin} has no usable row")
    (data_directory / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    return len(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/download-data", description=__doc__, epilog=CREDITS, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the sets to download; all by default")
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--base-url", default="https://github.com", help="GitHub or a mirror of it")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(DATASETS):
        parser.error(f"unknown set {', '.join(sorted(unknown_names))}; --help lists the sets")
    (arguments.data_directory / ".cache").mkdir(parents=True, exist_ok=True)
    (arguments.data_directory / "CREDITS.txt").write_text(CREDITS, encoding="utf-8")
    failed_names = []
    for name in arguments.names or DATASETS:
        try:
            print(f"{name}: {write_dataset(name, arguments.data_directory, arguments.base_url)} rows", flush=True)
        except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
            failed_names.append(name)
    if failed_names:
        sys.exit(f"Not written: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
