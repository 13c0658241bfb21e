"""The note's instructions. The detector has the model translate them into the question's language."""

from typing import Literal

from evenhand.detection.conflict import ConflictKind, Detection

NoteKind = ConflictKind | Literal["doubtful"]

NOTE_INSTRUCTIONS: dict[NoteKind, str] = {
    "contradiction": "The sources disagree. In your answer, say that they disagree, and give what each of them says.",
    "outdated": "The sources disagree, and the first one listed is the most recent. "
    "In your answer, give its value first, and then also what the older source says.",
    "doubtful": "These values may apply to different things. Answer with the one that the question asks about. "
    "If both fit, give each with its source and what it applies to.",
}


def get_note_kind(detection: Detection) -> NoteKind:
    if not detection.conflicts:
        return "doubtful"
    return "outdated" if all(conflict.kind == "outdated" for conflict in detection.conflicts) else "contradiction"
