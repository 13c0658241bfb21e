"""Requests in the layouts that mark their evidence. `⟦...⟧` marks the evidence."""

from tests.pipeline.layouts import (
    OTHER,
    PROSE,
    QUESTION,
    RECORD,
    TABLE,
    TRIPLES,
    dumps,
    make_assistant_message,
    make_chat_request,
    make_system_message,
    make_text_parts,
    make_tool_request,
    make_user_message,
)

T, R, K, P, X = (f"⟦{text}⟧" for text in (TABLE, RECORD, TRIPLES, PROSE, OTHER))
FLAT = "⟦" + TABLE.replace("\n", " ") + "⟧"
INDENTED = "⟦" + TABLE.replace("\n", "\n    ") + "⟧"

MARKED_LAYOUTS = {
    "rules that join pieces under a heading": make_chat_request(
        make_user_message(f"Context:\n⟦{TABLE}⟧\n\n---\n\n⟦{PROSE}⟧\n\n---\n\nQuestion: {QUESTION}")
    ),
    "rules that join pieces after an order": make_chat_request(
        make_user_message(f"Use the context.\n\n⟦{TABLE}⟧\n---\n⟦{PROSE}⟧\n---\n⟦{OTHER}⟧\n\nQuestion: {QUESTION}")
    ),
    "a JSON list in the user's turn": make_chat_request(
        make_user_message(
            f"Answer from this.\n{dumps([{'id': 1, 'text': f'⟦{TABLE}⟧'}, {'id': 2, 'text': f'⟦{PROSE}⟧'}])}\n"
            f"{QUESTION}"
        )
    ),
    "a repr on the heading's line": make_chat_request(
        make_system_message(
            f"Context: [Document(id='a', page_content='⟦{OTHER}⟧'), Document(id='b', page_content='⟦{PROSE}⟧')]"
        ),
        make_user_message(QUESTION),
    ),
    "a message a piece": make_chat_request(
        make_user_message(f"Document 1:\n⟦{TABLE}⟧"),
        make_user_message(f"Document 2:\n⟦{PROSE}⟧"),
        make_user_message(QUESTION),
    ),
    "stuffed under a rule": make_chat_request(
        make_system_message(f"You help potters.\n{'-' * 16}\n{T}\n\n{P}\n\n{R}"), make_user_message(QUESTION)
    ),
    "stuffed under a rule, in German": make_chat_request(
        make_system_message(f"Du hilfst Töpfern.\n{'=' * 12}\n{P}\n\n{T}"), make_user_message(QUESTION)
    ),
    "stuffed before a question": make_chat_request(
        make_user_message(
            f"Work from these notes and admit gaps.\n\n{T}\n\n{P}\n\nQuestion: {QUESTION}\nHelpful Answer:"
        )
    ),
    "stuffed after two paragraphs of rules": make_chat_request(
        make_user_message(f"You advise potters.\n\nAnswer from the notes only.\n\n{P}\n\n{R}\n\nQuestion: {QUESTION}")
    ),
    "question, then inline context": make_chat_request(
        make_user_message(
            f"You answer briefly. Three sentences at most.\nQuestion: {QUESTION} \nContext: {T}\n\n{P} \nAnswer:"
        )
    ),
    "inline context, then question": make_chat_request(
        make_user_message(f"Context: {P}\n\n{T}\n\nQuestion: {QUESTION}")
    ),
    "inline context in the system message": make_chat_request(
        make_system_message(f"Stay on topic.\n\nContext: {T}\n\n{P}"), make_user_message(QUESTION)
    ),
    "after instructions that name it": make_chat_request(
        make_system_message(f"Use the retrieved context that follows. Admit what you lack.\n\n{T}\n\n{P}"),
        make_user_message(QUESTION),
    ),
    "after a lead-in": make_chat_request(
        make_user_message(f"Go only by the following context:\n{T}\n\n{P}\n\nQuestion: {QUESTION}\n")
    ),
    "under a Markdown heading": make_chat_request(
        make_system_message(f"# Role\nShop helper.\n\n## Retrieved context\n{T}\n\n{P}\n\n## Rules\n- Be kind."),
        make_user_message(QUESTION),
    ),
    "under a heading, then a bare question": make_chat_request(
        make_user_message(f"Context:\n{T}\n\n{P}\n\n{QUESTION}")
    ),
    "under a heading, then an instruction": make_chat_request(
        make_user_message(f"**Context:**\n{T}\n\n{P}\n\nAnswer from the context above.\n\n**Question:** {QUESTION}")
    ),
    "between triple quotes": make_chat_request(
        make_user_message(f'Use these excerpts.\n"""\n{T}\n\n{P}\n"""\n\nQuestion: {QUESTION}')
    ),
    "in a bare fence": make_chat_request(make_user_message(f"Context:\n```\n{T}\n\n{P}\n```\n\nQuestion: {QUESTION}")),
    "parted by rules": make_chat_request(
        make_system_message(f"Sources:\n\n{T}\n\n---\n\n{P}\n\n---\n\n{X}"), make_user_message(QUESTION)
    ),
    "content then source": make_chat_request(
        make_user_message(
            "Name your sources.\n\nQUESTION: Who sells glaze?\n=========\nContent: Odo sells glaze.\nSource: 1-x\n\n"
            "Content: Clay is heavy.\nSource: 2-x\n=========\nFINAL ANSWER: Odo does.\nSOURCES: 1-x\n\n"
            f"QUESTION: {QUESTION}\n=========\nContent: {T}\nSource: a.md\n\nContent: {P}\nSource: b.md\n"
            "=========\nFINAL ANSWER:"
        )
    ),
    "metadata between rules": make_chat_request(
        make_user_message(
            f"Notes.\n{'-' * 21}\npage_label: 2\nfile_name: a.pdf\nshelf: top\n\n{T}\n\n"
            f"page_label: 9\nfile_name: b.pdf\n\n⟦{PROSE}\n\n{OTHER}⟧\n{'-' * 21}\nKeep it short.\n"
            f"Query: {QUESTION}\nAnswer: "
        )
    ),
    "context chat": make_chat_request(
        make_system_message(
            f"Helpful notes.\n{'-' * 20}\nfile_path: /a\n\n{T}\n\nfile_path: /b\n\n{P}\n{'-' * 20}\nTone: dry\nName: Bo"
        ),
        make_user_message(QUESTION),
    ),
    "condensed context chat": make_chat_request(
        make_system_message(
            f"A friendly talk follows.\nThese are the documents that bear on it:\n\nfile_path: /a\n\n{T}\n\n"
            f"file_path: /b\n\n{P}\n\nInstruction: Reply in detail."
        ),
        make_user_message(QUESTION),
    ),
    "cited sources after an example": make_chat_request(
        make_user_message(
            "Number your claims. Like so:\nSource 1:\nTin is soft.\nSource 2:\nBells hold tin.\nQuery: Why tin?\n"
            f"Answer: It is soft [1].\nNow yours.\n------\nSource 1:\n{T}\n\nSource 2:\n{P}\n------\n"
            f"Query: {QUESTION}\nAnswer: "
        )
    ),
    "graph edges and their text": make_chat_request(
        make_user_message(
            f"Notes.\n{'-' * 21}\nFacts drawn from the text:\n\n⟦Ash-5 -> FUEL -> propane⟧\n\n{P}\n{'-' * 21}\n"
            f"Query: {QUESTION}\nAnswer: "
        )
    ),
    "an indented loop": make_chat_request(
        make_user_message(
            f"\n    Read, then reply.\n    Documents:\n    \n        {T}\n    \n        {P}\n"
            f"    \n\n    Question: {QUESTION}\n    Answer:\n"
        )
    ),
    "a numbered loop with names": make_chat_request(
        make_user_message(
            f"Documents:\n  Document 1:\n  Document name: a.md\n  {T}\n\n  Document 2:\n"
            f"  Document name: b.md\n  {P}\n\n"
            f"Question: {QUESTION}"
        )
    ),
    "source tags after a mention": make_chat_request(
        make_user_message(
            'Cite only if the <source> tag has an id (say <source id="1">). Is it unclear? Then ask.\n\n<context>\n'
            f'<source id="1" name="a > b.md">{T}</source>\n<source id="2">⟦Fire at < 1300 & cool <slowly>.⟧</source>\n'
            f"</context>\n\n{QUESTION}"
        )
    ),
    "source tags and a tagged query": make_chat_request(
        make_user_message(
            f'<context><source id="1">{T}</source><source id="2">{P}</source></context>\n'
            f"<user_query>\n{QUESTION}\n</user_query>"
        )
    ),
    "source tags in the system message": make_chat_request(
        make_system_message(
            f'### Example of a citation:\n"It is blue [1]."\n\n<context>\n<source id="1">{T}</source>\n</context>'
        ),
        make_user_message(QUESTION),
    ),
    "a tree of chunks": make_chat_request(
        make_system_message(
            f"Here is the shelf.\n------\n\nID: 0\n├── Title: a.pdf\n├── shelf: top\n└── Content:\n{T}\n\n------\n\n\n"
            f"ID: 1\n├── Title: b.pdf\n└── Content:\n{P}\nThe above is the shelf.\n\n## Case one\n<context>\nID: 45\n"
            "└── Content: Tin is soft.\n\nID: 46\n└── Content: Bells hold tin.\n</context>\n\nUSER: Why tin?\n\n"
            "ASSISTANT: It is soft [ID:45]."
        ),
        make_user_message(QUESTION),
    ),
    "one chunk that runs into the rules": make_chat_request(
        make_system_message(
            f"Shelf:\n------\n\nID: 0\n├── Title: a.pdf\n└── Content:\n{T}\nNothing more is known.\n\nMark facts."
        ),
        make_user_message(QUESTION),
    ),
    "lines in a context tag": make_chat_request(
        make_system_message(
            "What is between <context> and </context> is known to you.\n<context>\n"
            f'⟦"Kiln":"Ash-2";"Volume":"60"⟧\n⟦"Kiln":"Ash-5";"Volume":"140"⟧\n{P}\n{X}\n</context>\nBe kind.'
        ),
        make_user_message(QUESTION),
    ),
    "boxed contexts": make_chat_request(
        make_system_message(
            f"Be kind.\nContext:\n[CONTEXT 0]:\n<document_metadata>\nsourceDocument: a.txt\n"
            f"</document_metadata>\n\n{T}\n"
            f"[END CONTEXT 0]\n\n[CONTEXT 1]:\n⟦{PROSE}\n\n[1] A footnote.\n[2] Another one.⟧\n"
            f"[END CONTEXT 1]\n\nSmile."
        ),
        make_user_message(QUESTION),
    ),
    "dashed tables": make_chat_request(
        make_system_message(
            "---Job---\n\nExplain.\n\n---Tables---\n\n-----Entities-----\n⟦id|entity|description\n4|ASH-5|A kiln⟧\n\n"
            "-----Claims-----\n⟦id|entity|status\n9|ASH-5|TRUE⟧\n\n---Job---\n\nExplain well."
        ),
        make_user_message(QUESTION),
    ),
    "fenced lines under any heading": make_chat_request(
        make_system_message(
            "---Material---\n\nThings:\n\n```json\n"
            '⟦{"entity": "Ash-5", "type": "kiln", "description": "Gas fired."}⟧\n```\n\n'
            f"Chunks:\n\n```json\n{dumps({'reference_id': '1', 'content': T})}\n"
            f"{dumps({'reference_id': '2', 'content': P})}\n```\n\nFiles:\n\n```\n[1] a.md\n[2] b.md\n```\n"
        ),
        make_user_message(QUESTION),
    ),
    "record reprs": make_chat_request(
        make_user_message(
            "Context:\n⟦<Record name='Ash-5' volume=140>⟧\n⟦{'name': 'Ash-2', 'volume': 60}⟧\n\n"
            f"Examples:\nTin is soft.\n\nQuestion:\n{QUESTION}\n\nAnswer:\n"
        )
    ),
    "record reprs with text": make_chat_request(
        make_user_message(
            f"Context:\n<Record node={{'text': {P!r}}} score=0.9>\n{{'text': {T!r}}}\n\n"
            f"Examples:\n\n\nQuestion:\n{QUESTION}\n\nAnswer:"
        )
    ),
    "document reprs": make_chat_request(
        make_user_message(
            f"Context: [Document(metadata={{'source': 'a.md'}}, page_content={T!r}), "
            f"Document(metadata={{}}, page_content={P!r})]\n\nQuestion: {QUESTION}"
        )
    ),
    "fields after a demonstration": make_chat_request(
        make_system_message("Layout:\n\n[[ ## notes ## ]]\n{notes}\n\n[[ ## ask ## ]]\n{ask}"),
        make_user_message("[[ ## notes ## ]]\n[1] «Tin is soft.»\n[2] «Bells hold tin.»\n\n[[ ## ask ## ]]\nWhy tin?"),
        make_assistant_message("[[ ## answer ## ]]\nIt is soft."),
        make_user_message(
            f"[[ ## notes ## ]]\n[1] «««\n    {INDENTED}\n»»»\n[2] «{P}»\n\n[[ ## ask ## ]]\n{QUESTION}\n\n"
            "Start with `[[ ## answer ## ]]`."
        ),
    ),
    "a field with one item": make_chat_request(
        make_user_message(f"[[ ## question ## ]]\n{QUESTION}\n\n[[ ## context ## ]]\n«{P}»")
    ),
    "a line a file": make_chat_request(
        make_user_message(f"{QUESTION}\n\nSources:\n\nKiln Guide.pdf#page=3: {FLAT}\n\nb.md: {P}\n\n")
    ),
    "a line a file, single spaced": make_chat_request(
        make_user_message(f"{QUESTION}\nSources:\na.pdf#page=3: {FLAT}\nhttps://b.example/k: {P}")
    ),
    "documents on one line": make_chat_request(
        make_user_message(
            f"<docs><doc id='a'><title>Range</title><content>{T}</content></doc>"
            f"<doc id='b'><title>Review</title><date>2024-05-01</date><text>{P}</text></doc></docs> {QUESTION}"
        )
    ),
    "documents in parts": make_chat_request(
        make_user_message(
            make_text_parts(
                f'<document index="1">\n<source>a.md</source>\n{T}\n</document>', f"<document>{P}</document>", QUESTION
            )
        )
    ),
    "items of search results": make_chat_request(
        make_system_message(
            f'<search_results>\n<item n="1">\n{T}\n</item>\n<item n="2">\n{P}\n</item>\n</search_results>'
        ),
        make_user_message(QUESTION),
    ),
    "tags of the app's own": make_chat_request(
        make_system_message(f'<hit source="a.md">\n{T}\n</hit>\n<hit source="b.md">\n{P}\n</hit>'),
        make_user_message(QUESTION),
    ),
    "documents after tagged examples": make_chat_request(
        make_system_message(
            "<examples>\n<example>\n<document>Tin is soft, and so it bends.</document>\n</example>\n</examples>\n"
            f"<documents>\n<document><![CDATA[{T}]]></document>\n</documents>"
        ),
        make_user_message(QUESTION),
    ),
    "bracketed numbers": make_chat_request(make_user_message(f"[1] {T}\n\n[2] {P}\n\n[3] {K}\n\n{QUESTION}")),
    "bracketed numbers, single spaced": make_chat_request(
        make_user_message(f"Use these.\n[1] {P}\n[2] {X}\nQuestion: {QUESTION}")
    ),
    "bracketed numbers, bare question on the next line": make_chat_request(
        make_user_message(f"[1] {P}\n[2] {X}\n{QUESTION}")
    ),
    "bracketed numbers, then rules": make_chat_request(
        make_system_message(f"[1] (source: a.md) {P}\n\n[2] (source: b.md) {X}\n\nKeep it friendly.\n\nTone: dry"),
        make_user_message(QUESTION),
    ),
    "bracketed numbers after the question": make_chat_request(
        make_user_message(f"{QUESTION}\n\n[1] a.md\n{T}\n\n[2] b.md\n{P}")
    ),
    "an order for a question": make_chat_request(
        make_user_message(f"Document 1: {P}\n\nDocument 2:\n{T}\n\nGive the volume of the Ash-5.")
    ),
    "lettered references": make_chat_request(
        make_user_message(f"Be concise.\n\nReference A:\n{R}\n\nReference B:\n{K}\n\nQuestion: {QUESTION}\nAnswer:")
    ),
    "headed documents": make_chat_request(
        make_system_message(
            f"### Document 1 (a.md)\n{T}\n\n### Document 2 (b.md)\n⟦{PROSE}\n\n{OTHER}⟧\n\n### Instructions\nSmile."
        ),
        make_user_message(QUESTION),
    ),
    "titled passages": make_chat_request(
        make_user_message(
            f"Passage 1:\nTitle: Range\nURL: https://a.example\n{T}\n\nPassage 2:\n"
            f"Title: Review\nText: {P}\n\nQ: {QUESTION}\nA:"
        )
    ),
    "doc boxes": make_chat_request(make_system_message(f"[doc1] {P}\n[doc2] {X}"), make_user_message(QUESTION)),
    "source boxes without numbers": make_chat_request(
        make_system_message(f"[Source: a.md]\n{T}\n\n[Source: b.md]\n{P}"), make_user_message(QUESTION)
    ),
    "source lines without numbers": make_chat_request(
        make_user_message(f"Source: a.md\n{T}\n\nSource: b.md\n{P}\n\nQuestion: {QUESTION}")
    ),
    "dashed document titles": make_chat_request(
        make_system_message(f"--- Document 1 ---\n{T}\n\n--- Document 2 ---\n{P}\n"), make_user_message(QUESTION)
    ),
    "a numbered list of sources": make_chat_request(
        make_user_message(f"Sources:\n1. {P}\n2. {X}\n\nQuestion: {QUESTION}")
    ),
    "a bulleted list of passages": make_chat_request(
        make_user_message(f"Context:\n- {P}\n- {X}\n\nQuestion: {QUESTION}")
    ),
    "retrieved questions and answers": make_chat_request(
        make_user_message(
            "[1] ⟦Question: Is it heavy?\nAnswer: It weighs 90 kg.⟧\n\n"
            "[2] ⟦Question: Is it loud?\nAnswer: It hums.⟧\n\n"
            f"Question: {QUESTION}\nAnswer:"
        )
    ),
    "footnotes inside a frame": make_chat_request(
        make_user_message(
            f"Context:\n{T}\n\n⟦{PROSE}\n[1] Maker's sheet, page 4\n[2] Our own test⟧\n\nQuestion: {QUESTION}"
        )
    ),
    "a message of JSON": make_chat_request(
        make_user_message(dumps({"question": QUESTION, "documents": [{"id": 1, "text": T}, {"text": P}]}))
    ),
    "a JSON list after an order": make_chat_request(
        make_system_message(f"Be exact.\n\n{dumps([{'id': 1, 'text': T}, {'id': 2, 'text': P}])}"),
        make_user_message(QUESTION),
    ),
    "context in a message of its own": make_chat_request(
        make_user_message(f"Context:\n{T}\n\n{P}"), make_user_message(QUESTION)
    ),
    "blocks in triple quotes": make_chat_request(
        make_user_message(f'Article:\n"""\n{T}\n"""\n\nArticle:\n"""\n{P}\n"""\n\nQuestion: {QUESTION}')
    ),
    "titles in the label": make_chat_request(
        make_user_message(f"Document [1](Title: Kilns (gas)) {P}\nDocument [2](Title: Post) {X}\n{QUESTION}")
    ),
    "a heading that repeats after worked examples": make_chat_request(
        make_user_message(
            "Context:\nTin is soft.\n\nQuestion: Is tin soft?\nAnswer: Yes.\n\n" * 3
            + f"Context:\n{T}\n\n{P}\n\nQuestion: {QUESTION}\nAnswer:"
        )
    ),
    "one source": make_chat_request(make_user_message(f"[1] {T}\n\nQuestion: {QUESTION}")),
    "a passage that opens with brackets": make_chat_request(
        make_user_message(f"[1] ⟦(July 4) {PROSE}⟧\n\n[2] {X}\n\n{QUESTION}")
    ),
    "context, history, then the question": make_chat_request(
        make_user_message(
            f"<context>\n{R}\n{P}\n</context>\n<history>\nHuman: hi\nAssistant: hello\n"
            f"</history>\nHuman: {QUESTION}\nAssistant:"
        )
    ),
    "a section before the app's own table": make_chat_request(
        make_system_message(f"## Context\n{P}\n\n{X}\n\n## Desks\n{TABLE}"), make_user_message(QUESTION)
    ),
    "work on the way to an answer": make_chat_request(
        make_system_message(f"Compare the documents and answer.\n<doc>{T}</doc>"), make_user_message(QUESTION)
    ),
    "a wrapped result": make_tool_request("search", dumps({"result": P})),
    "web hits": make_tool_request(
        "search", dumps({"text": "two hits in all", "results": [{"url": "a", "description": P}]})
    ),
    "a retriever tool": make_tool_request("kiln_manuals", f"{T}\n\n{P}", "Returns passages from the manuals."),
    "a search tool's JSON": make_tool_request(
        "webSearch",
        dumps({"query": "kiln", "hits": [{"url": "https://a.example", "snippet": T}, {"url": "b", "snippet": P}]}),
    ),
    "nested hits": make_tool_request(
        "search", dumps({"hits": {"hits": [{"_id": "7", "_source": {"title": "A", "body": T}}]}})
    ),
    "serialized documents": make_tool_request(
        "retriever", dumps({"documents": [{"id": "9f", "content": T, "blob": None, "meta": {"file_path": "a"}}]})
    ),
    "a list of strings": make_tool_request("search_docs", dumps([P, T])),
    "a part an item": make_tool_request(
        "kb_search", make_text_parts(T, dumps({"id": "n-1", "text": P}), '⟦{"id":"k-5","volume":140}⟧')
    ),
    "records": make_tool_request(
        "search_kilns", '[⟦{"kiln": "Ash-5", "volume": 140}⟧, ⟦{"kiln": "Ash-2", "volume": 60}⟧]'
    ),
    "serialized content and source": make_tool_request(
        "retrieve", f"Source: {{'source': 'a.md'}}\nContent: {T}\n\nSource: {{'source': 'b.md'}}\nContent: {P}"
    ),
    "a legacy function": make_chat_request(
        make_user_message(QUESTION), {"role": "function", "name": "search", "content": f"{T}\n\n{P}"}
    ),
    "top-level documents": make_chat_request(
        make_user_message(QUESTION),
        documents=[T, {"title": "Review", "text": P}, {"id": "d3", "data": {"snippet": X}}, {"data": R}],
    ),
}
