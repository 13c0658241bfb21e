"""Requests as applications build them. A hash of the name assigns each to the development or the held-out part."""

# ruff: noqa: E501

import hashlib
import json
from typing import NamedTuple

from evenhand.config.options import Options
from evenhand.config.policy import Policy
from evenhand.extraction import extract_evidence
from tests.extraction import retrievals


class Layout(NamedTuple):
    """`messages` are (role, template) pairs. `item` formats one document: a template, or a function for a literal."""

    retrieval: retrievals.Retrieval
    item: object
    separator: object
    messages: list


def make_layout(retrieval, item, separator, **messages):
    return Layout(retrieval, item, separator, [(role.rstrip("_"), text) for role, text in messages.items()])


Q = "{question}"
# fmt: off
LAYOUTS = {
    "pipe_joined": make_layout(retrievals.SHORT, "{text}", " | ", user="Using these notes: {context}\nRespond to: {question}"),
    "react_observation": make_layout(retrievals.WEB, "{title} ({source}): {text}", "\n", system="Work in a loop of Thought, Action and Observation.\nActions: lookup[terms]", user=Q, assistant="Thought: I need a source.\nAction: lookup[Varde lighthouse]", user_="Observation: {context}"),
    "rule_joined_indented": make_layout(retrievals.MEDIUM, "{text}", "\n\n---\n\n", user="You help our staff.\n\n    Rules:\n    - Stay **brief**.\n    - Never guess.\n\n    Context:\n    {context}\n\n    Question:\n    {question}\n\n    Answer:"),
    "bracket_score": make_layout(retrievals.LONG, "[chunk:{n} score:0.8{n}2]\n{text}\n", "\n", user="Be careful and quote ids.\n\n{context}\nUser asks: {question}\nReply:"),
    "bracket_pair": make_layout(retrievals.MEDIUM, "[PASSAGE ref=a{n}f file={source} page={n}]\n{text}\n[/PASSAGE]", "\n\n", system="Rely on the passages alone.", user="{context}\n\n{question}"),
    "title_and_url": make_layout(retrievals.LONG, "Source {n}: {title} ({source})\n{text}", "\n\n", user="Read the material, then help the customer.\n\n{context}\n\nCustomer: {question}\nAgent:"),
    "provider_header": make_layout(retrievals.WEB, "[{n}] [web] {title}\nURL: {source}\n{text}", "\n\n---\n\n", system="You are a research aide. Cite with [n].\n\nHere is what was found:\n\n{context}", user=Q),
    "indented_results": make_layout(retrievals.WEB, lambda n, d: f"\n      Hit {n}:\n      Title: {d.title}\n      Link: {d.source}\n      Snippet: {d.text}\n      ", "\n", user=Q, tool="\n  Best hits:\n  {context}\n  "),
    "chinese_sections": make_layout(retrievals.CHINESE, "【片段{n}】来源：{source}\n{text}", "\n\n", user="你是公司的行政助手。\n【员工提问】\n{question}\n\n【检索内容】\n{context}\n\n【作答须知】\n1. 只依据上面的内容作答\n2. 找不到时请直说\n\n请作答："),
    "chinese_numbered": make_layout(retrievals.CHINESE, "材料 {n}：{text}", "\n\n", user="请参照下列材料作答：\n\n{context}\n\n提问：{question}"),
    "chinese_rules": make_layout(retrievals.CHINESE, "{text}", "\n", user="请依照资料简要作答，不要编造。\n=====\n资料如下:\n{context}\n=====\n员工想问:\n{question}"),
    "japanese_headings": make_layout(retrievals.JAPANESE, "## {title}（{date}）\n{text}", "\n\n", system="あなたは図書館の案内係です。\n\n# 参考情報\n{context}\n\n# 注意\n丁寧に答えてください。", user=Q),
    "korean_dashes": make_layout(retrievals.KOREAN, "- {text} (출처: {source})", "\n", user="아래 자료만 보고 답하세요.\n\n#자료:\n{context}\n\n#질문:\n{question}\n\n#답변:"),
    "german_metadata": make_layout(retrievals.GERMAN, "Datei: {source}\nStand: {date}\nInhalt: {text}", "\n\n", system="Du berätst Kunden einer Autovermietung. Nutze nur diese Auszüge.\n\n{context}\n\nAntworte in zwei Sätzen.", user=Q),
    "french_extracts": make_layout(retrievals.FRENCH, "Extrait n°{n} — {source}, mis à jour le {date}\n« {text} »", "\n\n", user="Demande du client : {question}\n\nVoici ce que dit la documentation :\n\n{context}\n\nRédige une réponse courte."),
    "spanish_trailing_source": make_layout(retrievals.SPANISH, "{text}\nFuente: {source}", "\n\n", system="Eres el asistente del ayuntamiento.", user="Información disponible:\n{context}\n\nConsulta: {question}"),
    "russian_banner": make_layout(retrievals.RUSSIAN, "=== {source} ===\n{text}", "\n\n", system="Отвечай только по базе знаний.\n\n{context}", user=Q),
    "start_end_block": make_layout(retrievals.MEDIUM, "{text}", "\n", system="You are a cheerful HR bot.\nYou never invent policy.\nBEGIN KNOWLEDGE\n{context}\nEND OF KNOWLEDGE\nIf the knowledge is silent, apologise.", user=Q),
    "python_documents": make_layout(retrievals.LONG, lambda n, d: f"Document(id='{n}c', metadata={{'source': {d.source!r}, 'modified': {d.date!r}}}, page_content={d.text!r})", ", ", user="Keep it to three sentences.\nQuestion: {question} \nContext: [{context}] \nAnswer:"),
    "python_strings": make_layout(retrievals.SHORT, lambda n, d: repr(d.text), ", ", user="With this data: [[{context}]]. Reply to this prompt: {question}"),
    "json_hits": make_layout(retrievals.MEDIUM, lambda n, d: json.dumps({"_id": f"x{n}", "_score": 7.1, "_source": {"path": d.source, "last_modified": d.date, "body": d.text}}), ", ", user=Q, tool='{{"took": 4, "hits": {{"total": 3, "hits": [{context}]}}}}'),
    "json_in_prompt": make_layout(retrievals.RECORDS, lambda n, d: json.dumps({"filename": d.source, "updated": d.date, "passage": d.text}, indent=2), ",\n", system="You are a sales assistant.", user="{question}\n\nRelated material:\n[{context}]"),
    "yaml_results": make_layout(retrievals.WEB, "- title: {title}\n  url: {source}\n  published: {date}\n  summary: {text}", "\n", user=Q, tool="results:\n{context}"),
    "markdown_links": make_layout(retrievals.WEB, "[{title}]({source})\n{text}", "\n\n", user=Q, tool="## Search Results\n\n{context}"),
    "bold_numbered": make_layout(retrievals.WEB, "{n}. **{title}** ({date})\n   {text}\n   {source}", "\n\n", user="Today is 2026-03-01. The web says:\n\n{context}\n\nWith that in mind: {question}"),
    "xml_attributes": make_layout(retrievals.RECORDS, '<excerpt file="{source}" updated="{date}">\n{text}\n</excerpt>', "\n", user="<task>Help the buyer.</task>\n<kb>\n{context}\n</kb>\n<buyer_message>{question}</buyer_message>"),
    "xml_children": make_layout(retrievals.LONG, "<hit>\n<link>{source}</link>\n<crawled>{date}</crawled>\n<body>{text}</body>\n</hit>", "\n", system="Support bot. What we know:\n{context}", user=Q),
    "message_per_document": make_layout(retrievals.MEDIUM, "From {source}:\n{text}", "system", system="Answer from the excerpts that follow.", documents="", user=Q),
    "user_message_per_document": make_layout(retrievals.SHORT, "[{n}] {text}", "user", system="You get passages, then a question.", documents="", user=Q),
    "assistant_context": make_layout(retrievals.MEDIUM, "* {text} [{source}]", "\n", system="You are the HR helper.", user=Q, assistant="I looked this up:\n{context}", user_="Go on."),
    "triple_quotes": make_layout(retrievals.LONG, 'Help article:\n"""\n{text}\n"""', "\n\n", user='Use the articles to reply. If they do not help, write "No idea."\n\n{context}\n\nQuestion: {question}'),
    "hash_joined": make_layout(retrievals.SHORT, "{text}", "\n\n###\n\n", user="Reply from the text below.\n\nText: {context}\n\n---\n\nQ: {question}\nA:"),
    "file_fences": make_layout(retrievals.RECORDS, "File: {source}\n```\n{text}\n```", "\n\n", user="These workspace files may be relevant.\n\n{context}\n\n{question}"),
    "relevance_header": make_layout(retrievals.RECORDS, "--- Document {n} (source: {source}, date: {date}, relevance: 0.9{n}) ---\n{text}", "\n\n", system="Ground every claim.\n\nRETRIEVED:\n{context}\n\nGUIDELINES:\n1. Cite the file.\n2. Be brief.\n3. Admit gaps.", user=Q),
    "pipe_header": make_layout(retrievals.LONG, "[{title} | {source} | {date}]\n{text}", "\n\n", user="My question is: {question}\n\nThings I found:\n\n{context}"),
    "inline_prefix": make_layout(retrievals.SHORT, "({source}, p. {n}) {text}", "\n", system="Shop assistant. Facts you can use:\n{context}", user="Hi", assistant="Hello! How can I help?", user_=Q),
    "dated_memories": make_layout(retrievals.SHORT, "- [{date}] {text}", "\n", system="You remember earlier chats.\n\nMemories:\n{context}\n\nBe friendly.", user=Q),
    "history_in_prompt": make_layout(retrievals.MEDIUM, "{text}", "\n\n", user="Reply using only this material.\n==========\nContext: {context}\n==========\nConversation so far: user: hello\nassistant: Hi there!\n\nuser: {question}\nassistant:"),
    "serialized_metadata": make_layout(retrievals.LONG, "Source: {{'source': '{source}', 'start_index': {n}40}}\nContent: {text}", "\n\n", user=Q, tool="{context}"),
    "tool_result_in_user": make_layout(retrievals.MEDIUM, "{n}) {title} - {source}\n{text}", "\n\n", user=Q, assistant='{{"tool": "kb", "input": "parental leave"}}', user_="TOOL OUTPUT\n-----------\n{context}\n\nNow give your final reply."),
    "bare_paragraphs": make_layout(retrievals.MEDIUM, "{text}", "\n\n", user="{context}\n\nGiven the above, {question}"),
    "separator_token": make_layout(retrievals.GERMAN, "{text}", " [SEP] ", user="Wissen: {context}\n\nAnliegen: {question}"),
    "citation_prefix": make_layout(retrievals.WEB, "[[citation:{n}]] {text}", "\n\n", system="Cite like [[citation:x]]. Stay neutral.\n\nThe set of contexts:\n\n{context}\n\nDo not copy them word for word. The user's question comes next:", user=Q),
    "begin_end_pages": make_layout(retrievals.LONG, "[page {n} begin]\nurl: {source}\ndate: {date}\n{text}\n[page {n} end]", "\n", user="# Search results for the message:\n{context}\nKeep these points in mind:\n- Not every page is relevant.\n- Cite as you go.\n\n# The user's message:\n{question}"),
    "emoji_header": make_layout(retrievals.RECORDS, "📄 {source} (87% match)\n{text}", "\n\n", system="You are PlanBot 🤖\n\n📚 KNOWLEDGE BASE\n{context}", user=Q),
}

# Written during development, so never scored.
REGRESSION_LAYOUTS = {
    "source_line_in_parentheses": make_layout(retrievals.LONG, "[{n}] {title}\n{text}\n(Source: {source})", "\n\n---\n\n", system="{context}", user=Q),
    "header_between_rules": make_layout(retrievals.LONG, "------\nOriginal file: {source}\nPage number: {n}\n------\n\n{text}", "\n\n", system="Be exact.\n\n{context}", user=Q),
    "front_matter": make_layout(retrievals.MEDIUM, "---\nsource: {source}\ndate: {date}\n---\n{text}", "\n\n", user="Context:\n{context}\n\nQuestion: {question}"),
    "underlined_label": make_layout(retrievals.MEDIUM, "Document {n} ({source})\n----------\n{text}", "\n\n", user="{context}\n\n{question}"),
    "fields_without_spaces": make_layout(retrievals.MEDIUM, "content:{text}\nsource:{source}\ntitle:{title}", "\n\n", system="Context:\n{context}", user=Q),
    "metadata_then_text": make_layout(retrievals.LONG, "Metadata: {{'source': '{source}'}}\nText: {text}", "\n", system="Context:\n{context}", user=Q),
    "inline_first_label": make_layout(retrievals.MEDIUM, "[{n}] {text}", "\n\n", user="Context: {context}\n\nQuestion: {question}"),
    "inline_first_header": make_layout(retrievals.LONG, "Source: {source}\nText: {text}", "\n\n", user="Answer well.\nContext: {context}\nQuestion: {question}"),
    "single_spaced_headers": make_layout(retrievals.MEDIUM, "File: {source}\n{text}", "\n", system="Use these.\n{context}", user=Q),
    "title_link_snippet": make_layout(retrievals.WEB, "{title}\n{source}\n{text}", "\n\n", user=Q, tool="{context}"),
    "trailing_long": make_layout(retrievals.LONG, "{text}\n\nSource: {source}", "\n\n---\n\n", system="Context:\n{context}", user=Q),
    "trailing_two": make_layout(retrievals.MEDIUM, "{text}\nSource: {source}\nDate: {date}", "\n\n", system="Context:\n{context}", user=Q),
    "content_metadata": make_layout(retrievals.MEDIUM, "Content: {text}\nMetadata: {{'source': '{source}', 'date': '{date}'}}", "\n\n", system="Be good.\n\n{context}", user=Q),
    "long_rules": make_layout(retrievals.LONG, "{text}", "\n\n=====\n\n", user="Context:\n{context}\n\nQuestion: {question}"),
    "bold_source": make_layout(retrievals.RECORDS, "**Source:** {source}\n**Updated:** {date}\n\n{text}", "\n\n---\n\n", system="## Knowledge\n\n{context}\n\n## Rules\nBe brief.", user=Q),
    "heading_titles": make_layout(retrievals.MEDIUM, "### {title}\n{text}", "\n\n", system="You help staff.\n\n## Company wiki\n\n{context}", user=Q),
    "doc_colon_title": make_layout(retrievals.MEDIUM, "Document: {title}\n{text}", "\n\n", user="{context}\n\nQuestion: {question}"),
    "one_line_fields": make_layout(retrievals.WEB, "Title: {title}, URL: {source}, Snippet: {text}", "\n", user="Web results:\n{context}\n\nQuery: {question}"),
    "german_header_paragraph": make_layout(retrievals.GERMAN, "Titel: {title}\nQuelle: {source}\nDatum: {date}\n\n{text}", "\n\n", user="Kontext:\n{context}\n\nFrage: {question}"),
    "foreign_tags": make_layout(retrievals.SPANISH, "<fragmento>\n<archivo>{source}</archivo>\n<texto>{text}</texto>\n</fragmento>", "\n", system="{context}", user=Q),
    "numbered_dot": make_layout(retrievals.SHORT, "{n}. {text} (Source: {source})", "\n", user="Here's what I found:\n{context}\n\n{question}"),
    "chunk_dot": make_layout(retrievals.LONG, "CHUNK {n}. {text}", "\n\n", user="The closest chunks are:\n\n{context}\n\nQuestion:\n\n{question}\n\nAnswer:\n"),
    "score_prefix": make_layout(retrievals.MEDIUM, "- (score=0.8{n}) {text}", "\n", system="Snippets:\n{context}", user=Q),
    "russian_fields": make_layout(retrievals.RUSSIAN, "Документ {n} ({source}, {date}):\n{text}", "\n\n", user="Контекст:\n{context}\n\nВопрос: {question}\nОтвет:"),
    "tool_response_tag": make_layout(retrievals.WEB, lambda n, d: json.dumps({"link":d.source, "name":d.title, "about":d.text}), ", ", user=Q, assistant='<tool_call>\n{{"name": "web"}}\n</tool_call>', user_="<tool_response>\n[{context}]\n</tool_response>"),
    "question_first_bare": make_layout(retrievals.LONG, "<doc src=\"{source}\">{text}</doc>", "\n", user="{question}\n\n{context}\n\nKeep the reply short."),
    "file_name_prefix": make_layout(retrievals.SHORT, "{source}: {text}", "\n", user="Q: {question}\nFacts:\n{context}\nA:"),
    "japanese_brackets": make_layout(retrievals.JAPANESE, "[資料{n}: {source}]\n{text}", "\n", user="以下の資料に基づいて回答してください。\n\n{context}\n\n質問: {question}\n回答:"),
    "quotation_with_source": make_layout(retrievals.MEDIUM, "> {text}\n> — {source}", "\n\n", system="Quotes from the handbook:\n\n{context}", user=Q),
    "from_title": make_layout(retrievals.MEDIUM,'From "{title}" ({date}):\n{text}', "\n\n", system="Your notes:\n\n{context}\n\nAnswer concisely.", user=Q),
}

# Written after development ended, in the layouts of public applications.
UNSEEN_LAYOUTS = {
    "rank_and_pipes": make_layout(retrievals.MEDIUM, "[#{n}] | {source} | s=0.7{n}1 | {text}", "\n", user="Rely on the bullets alone.\n\nQuestion: {question}\n\nContext:\n{context}\n\nReply in a few sentences and cite like [#1], [#3]."),
    "numbered_lines": make_layout(retrievals.SHORT, "{n}. {text}", "\n", user="Reply to this from the context given.\n\nContext:\n{context}\n\nQuestion: {question}\n\nAnswer:"),
    "quoted_query_first": make_layout(retrievals.WEB, lambda n, d: repr(d.text), ", ", user='You condense what a search returns.\n###\nOriginal Query: "{question}"\nRetrieved Documents: [{context}]\nSummary Answer:'),
    "chinese_bracket_lines": make_layout(retrievals.CHINESE, "[材料{n}]\n{text}", "\n\n", user="你是一位细心的助理。\n只能依据下列材料作答。\n\n{context}\n\n问题：{question}"),
    "number_then_fields": make_layout(retrievals.RECORDS, "[{n}] source: {source}\nsection: {title}\npage: {n}\ncontent:\n{text}", "\n\n", user="Question: {question}\n\nContext:\n{context}"),
    "question_section_first": make_layout(retrievals.MEDIUM, "{text}", "\n\n", user="Help the employee, and admit what you cannot find.\n\n# Question:\n{question}\n\n# Context:\n{context}\n\n"),
    "context_rule_question": make_layout(retrievals.WEB, "{text}", "\n\n", system="Speak naturally.", user="Context:\n\n{context}\n\n---\n\nQuestion: {question}\n\nAnswer:"),
    "numeric_tags": make_layout(retrievals.MEDIUM, "<{n}>{text}</{n}>", "", user="<context>{context}</context>\n\nReason first, then reply in Thai\nQuestion: {question}"),
    "indented_reference_tag": make_layout(retrievals.CHINESE, "{text}", "\n", system="        # Role\n        你只回答知识库内的问题\n\n        超出<Reference>时请拒答\n\n        <Reference>\n        {context}\n        </Reference>\n", user=Q),
    "chunks_after_docstring": make_layout(retrievals.LONG, '<chunk id="c{n}" similarity="0.8" pageNumber="{n}">{text}</chunk>', "\n", user="{question}\n\n<retrieved_chunks>\n<retrieved_chunks_note>these may help you:</retrieved_chunks_note>\n{context}\n</retrieved_chunks>"),
    "hash_number_and_bullets": make_layout(retrievals.SPANISH, "#{n} {title}\n- Enlace: {source}\n- Detalle: {text}", "\n\n", system="Orienta al vecino.", user="Consulta: {question}\n\nFichas:\n{context}"),
    "content_of_title": make_layout(retrievals.MEDIUM, "{text}", "\n\n", system="This is what the staff guide says:\n\n{context}", user=Q),
    "french_source_and_rule": make_layout(retrievals.FRENCH, "Source: {title} ({source})\nContenu: {text}\n---", "\n", system="# Documentation\n\n## Fiches (1 à 10) :\n\n{context}", user=Q),
    "numbered_json_keys": make_layout(retrievals.SHORT, lambda n, d: json.dumps({f"chunk_{n}": d.text}), ",", user='{{\n  "user_query": "{question}",\n  "document_chunks": [\n    {context}\n  ],\n  "instructions": "Stay within the chunks."\n}}'),
    "heading_with_fields": make_layout(retrievals.LONG, "### file:{source} chunk:{n}\n{text}", "\n\n", system="Product help follows.\n\n{context}", user=Q),
    "tags_on_one_line": make_layout(retrievals.WEB, "<search_result>{text}</search_result>", "", user="<user_prompt>Be a guide.<rag_query>{question}</rag_query><search_results>{context}</search_results></user_prompt>"),
    "content_above_source": make_layout(retrievals.LONG, "Content: {text}\nSource: {source}", "\n\n", system="Ground your reply.\n\n{context}", user=Q),
}

NO_EVIDENCE = {
    "rules_prompt": [("system", "You are a tutor.\n\nRules:\n1. Never give the final answer at once.\n2. Ask one question at a time.\n3. Praise effort, and keep replies under 100 words."), ("user", "How do I factor x^2 - 9?")],
    "sectioned_persona": [("system", "# Role\nYou are Mira, a travel planner.\n\n# Tone\nWarm, brief and practical.\n\n# Limits\nDo not book anything. Do not quote prices."), ("user", "Where should I go in May?")],
    "german_persona": [("system", "Du bist ein Kochassistent.\n\nAufgabe:\nSchlage einfache Rezepte vor und nenne die Zutaten.\n\nStil:\nSchreibe kurz und duze die Leute."), ("user", "Was koche ich heute?")],
    "chinese_rules_only": [("system", "你是一名翻译。\n要求：\n1. 保持原意，不要增删内容。\n2. 专有名词保留原文。\n3. 只输出译文。"), ("user", "早上好怎么说？")],
    "traceback": [("user", 'My script fails:\n\nTraceback (most recent call last):\n  File "a.py", line 3, in <module>\n    run()\n  File "b.py", line 9, in run\n    x[4]\nIndexError: list index out of range\n\nWhat is wrong?')],
    "multiple_choice": [("user", "Which planet is the largest?\n\nA) Mars\nB) Jupiter\nC) Venus\nD) Earth\n\nAnswer with one letter.")],
    "sentiment_examples": [("user", "Label each review.\n\nReview: The soup was cold and late.\nLabel: negative\n\nReview: Lovely staff and a fine view.\nLabel: positive\n\nReview: I would not go back.\nLabel:")],
    "personal_story": [("user", "I moved to a new city last month and I hardly know anyone.\n\nMy job is remote, so I do not meet colleagues either. I tried a running club once.\n\nWhat else could I do?")],
    "email_edit": [("user", "Make this more polite:\n\nHi Tom,\n\nThe report is late again. Send it by Friday.\n\nThanks,\nAnna")],
    "todo_list": [("user", "Put these in a sensible order:\n- buy paint\n- sand the door\n- hang the door\n- paint the door")],
    "weather_tool": [("user", "Is it raining in Oslo?"), ("tool", '{"city": "Oslo", "temperature": 4, "rain": true}')],
    "react_calculator": [("user", "What is 17 times 23?"), ("assistant", "Thought: I should compute it.\nAction: calculate[17*23]"), ("user", "Observation: 391")],
    "shell_pipeline": [("user", "What does this do?\n\ncat access.log | grep 404 | sort | uniq -c | head")],
    "tool_catalog": [("system", "You can call these tools:\n\nName: clock\nDescription: Returns the current time in a given zone.\n\nName: mailer\nDescription: Sends an email to one address.\n\nReply with JSON."), ("user", "What time is it in Lima?")],
    "follow_up": [("user", "Give me three names for a bakery."), ("assistant", "1. Crumb and Co, which sounds friendly.\n2. The Early Loaf, for a morning trade.\n3. Rise, which is short and modern."), ("user", "Which one is best?")],
}
# fmt: on


def is_held_out(name):
    return hashlib.sha256(name.encode()).digest()[0] % 2 == 1


def make_messages(pairs):
    messages = []
    for role, text in pairs:
        if role == "tool":
            call = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": '{"input": "x"}'}}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": role, "content": text} | ({"tool_call_id": "c1"} if role == "tool" else {}))
    return {"model": "m", "messages": messages}


def make_request(layout):
    question, documents = layout.retrieval
    items = [
        layout.item(number, document) if callable(layout.item) else layout.item.format(n=number, **document._asdict())
        for number, document in enumerate(documents, 1)
    ]
    pairs = []
    for role, template in layout.messages:
        if role == "documents":
            pairs += [(layout.separator, item) for item in items]
        else:
            pairs.append((role, template.format(context=layout.separator.join(items), question=question)))
    return make_messages(pairs)


def check_layout(layout):
    """Return which properties the extraction of `layout` has. A chunk or a question may keep a few template words."""
    body = make_request(layout)
    question, documents = layout.retrieval
    extraction = extract_evidence(body, Options(), Policy())
    if isinstance(extraction, str):
        return dict.fromkeys(("found", "chunks", "exact", "metadata", "question"), False)
    spans, actual_question = extraction.spans, extraction.question.text if extraction.question else ""
    pairs = list(zip(documents, spans, strict=True)) if len(spans) == len(documents) else []
    sent = json.dumps(body, ensure_ascii=False)
    return {
        "found": True,
        "chunks": bool(pairs) and all(_contains(span.text, document.text, 100) for document, span in pairs),
        "exact": bool(pairs) and all(span.text == document.text for document, span in pairs),
        "metadata": bool(pairs)
        and all(document.source not in sent or document.source in (span.source, span.title) for document, span in pairs)
        and all(document.date not in sent or document.date == span.date for document, span in pairs),
        "question": _contains(actual_question, question, 30),
    }


def _contains(actual, expected, max_extra_length):
    return expected in actual and len(actual) <= len(expected) + max_extra_length
