"""Builds requests in each kind of enclosing markup, and checks that a plan changed only their evidence."""

import json
import re

from tests.pipeline.layouts import (
    make_chat_request,
    make_system_message,
    make_text_parts,
    make_tool_request,
    make_user_message,
)

RULE = "-" * 21


def _format_passages(template, passages, separator="\n\n"):
    return separator.join(template.format(n=n, text=text) for n, text in enumerate(passages, 1))


def _build_search_request(content, question):
    body = make_tool_request("search", content)
    body["messages"][0] = make_user_message(question)
    return body


def _format_items(passages):
    indented = ("«««\n    " + text.replace("\n", "\n    ") + "\n»»»" for text in passages)
    return _format_passages("[{n}] {text}", indented, "\n")


def _format_json_lines(passages):
    rows = (json.dumps({"reference_id": str(n), "content": text}) for n, text in enumerate(passages, 1))
    return "\n".join(rows)


# These keep each passage's boundaries, so each must be extracted as one chunk.
BOUNDED = {
    "document tags": lambda passages, question: make_chat_request(
        make_user_message(
            make_text_parts(
                _format_passages('<document id="{n}" source="s{n}.md">\n{text}\n</document>', passages), question
            )
        )
    ),
    "source tags": lambda passages, question: make_chat_request(
        make_user_message(
            "Cite ids.\n<context>\n"
            + _format_passages('<source id="{n}">{text}</source>', passages, "\n")
            + f"\n</context>\n{question}"
        )
    ),
    "brackets": lambda passages, question: make_chat_request(
        make_user_message(_format_passages("[{n}] {text}", passages) + f"\n\nQuestion: {question}")
    ),
    "worded labels": lambda passages, question: make_chat_request(
        make_user_message(_format_passages("Source {n}:\n{text}", passages) + f"\n\n{question}")
    ),
    "boxes": lambda passages, question: make_chat_request(
        make_system_message("Context:\n" + _format_passages("[CONTEXT {n}]:\n{text}\n[END CONTEXT {n}]", passages)),
        make_user_message(question),
    ),
    "tree": lambda passages, question: make_chat_request(
        make_system_message(
            "Shelf:\n------\n\n"
            + _format_passages("ID: {n}\n├── Title: s{n}.pdf\n└── Content:\n{text}", passages, "\n\n------\n\n\n")
            + "\nThe above is all.\n\nCite each fact."
        ),
        make_user_message(question),
    ),
    "metadata": lambda passages, question: make_chat_request(
        make_user_message(
            f"Notes.\n{RULE}\n"
            + _format_passages("file_path: /s{n}\n\n{text}", passages)
            + f"\n{RULE}\nQuery: {question}\nAnswer:"
        )
    ),
    "fields": lambda passages, question: make_chat_request(
        make_user_message(f"[[ ## context ## ]]\n{_format_items(passages)}\n\n[[ ## question ## ]]\n{question}")
    ),
    "fenced lines": lambda passages, question: make_chat_request(
        make_system_message(f"---Context---\n\nChunks:\n\n```json\n{_format_json_lines(passages)}\n```\n"),
        make_user_message(question),
    ),
    "tool JSON": lambda passages, question: _build_search_request(
        json.dumps({"results": [{"document": n, "content": text} for n, text in enumerate(passages, 1)]}), question
    ),
    "documents": lambda passages, question: make_chat_request(
        make_user_message(question), documents=[{"text": text} for text in passages]
    ),
}
UNBOUNDED = {
    "under a rule": lambda passages, question: make_chat_request(
        make_system_message(f"Help.\n{RULE}\n" + "\n\n".join(passages)), make_user_message(question)
    ),
    "before a question": lambda passages, question: make_chat_request(
        make_user_message("Answer from these notes.\n\n" + "\n\n".join(passages) + f"\n\nQuestion: {question}\nAnswer:")
    ),
    "context tag": lambda passages, question: make_chat_request(
        make_system_message("<context>\n" + "\n".join(passages) + "\n</context>\nBe kind."), make_user_message(question)
    ),
    "tool text": lambda passages, question: _build_search_request("\n\n".join(passages), question),
}
ENVELOPES = BOUNDED | UNBOUNDED


def collect_strings(value):
    if isinstance(value, dict):
        return [text for key, item in value.items() for text in (key, *collect_strings(item))]
    if isinstance(value, list):
        return [text for item in value for text in collect_strings(item)]
    return [value if isinstance(value, str) else repr(value)]


def is_only_evidence_changed(body, plan):
    """Return whether the request is the body with each chunk replaced, the note put in, and nothing else."""
    old, new = "\0".join(collect_strings(body)), "\0".join(collect_strings(plan.request))
    if plan.note:
        if new.count(plan.note) != 1:
            return False
        new = new.replace(plan.note, "")
    # The plan lists top-level `documents` first, and the body has them last.
    for chunk in sorted(plan.evidence, key=lambda chunk: chunk.message is None):
        if chunk.sent not in (None, chunk.original):
            # Of equal chunks, find the first that the request replaces.
            offsets = (match.start() for match in re.finditer(re.escape(chunk.original), old))
            offset = next((offset for offset in offsets if new.startswith(old[:offset] + chunk.sent)), None)
            if offset is None:
                return False
            old, new = old[offset + len(chunk.original) :], new[offset + len(chunk.sent) :]
    return old == new
