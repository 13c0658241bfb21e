"""Agreement of value matching with people's labels on WikiContradict's two-passage answers.

python -m benchmarks.judge --data-directory DIRECTORY [--part development] [--errors]
"""

import argparse
from collections import Counter
from pathlib import Path

from benchmarks.cases import get_part, read_rows
from evenhand.detection.conflict import Conflict, ConflictSide
from evenhand.evaluation.judge import match_values

VERDICTS = ("both", "one", "neither", "unjudged")


def count_verdicts(data_directory: Path, part: str, print_errors: bool) -> Counter[tuple[str, str]]:
    """Return the number of answers for each pair of label and verdict."""
    matrix: Counter[tuple[str, str]] = Counter()
    for row in read_rows(data_directory, "answers_wikicontradict"):
        # Five models answer each question, so the split is by question.
        if part not in ("all", get_part(row["question"])):
            continue
        conflict = Conflict("", "", tuple(ConflictSide(value, (index,)) for index, value in enumerate(row["answers"])))
        for response in row["responses"]:
            if response["shown"] in ("both", "both_told") and (label := response["coverage"]):
                outcome = match_values(row["question"], conflict, response["text"])
                verdict = "one" if outcome in ("a", "b") else outcome
                matrix[label, verdict] += 1
                if print_errors and verdict != label:
                    print(f"{label} judged {verdict}: {row['question']} {row['answers']}\n    {response['text']!r}")
    return matrix


def print_agreement(matrix: Counter[tuple[str, str]]) -> None:
    print(f"{'label':6}" + "".join(f"{verdict:>10}" for verdict in VERDICTS))
    for label in ("both", "one"):
        print(f"{label:6}" + "".join(f"{matrix[label, verdict]:10}" for verdict in VERDICTS))
    hit_count, both_count = matrix["both", "both"], sum(matrix["both", verdict] for verdict in VERDICTS)
    for name, count, total in (
        ("decided", matrix.total() - matrix["both", "unjudged"] - matrix["one", "unjudged"], matrix.total()),
        ("precision on both", hit_count, hit_count + matrix["one", "both"]),
        ("recall on both", hit_count, both_count),
    ):
        print(f"{name:20}{count:4} of {total:<4}{count / total:6.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--part", choices=("development", "held-out", "all"), default="all")
    parser.add_argument("--errors", action="store_true", help="print the answers whose verdict differs from the label")
    arguments = parser.parse_args()
    print_agreement(count_verdicts(arguments.data_directory, arguments.part, arguments.errors))


if __name__ == "__main__":
    main()
