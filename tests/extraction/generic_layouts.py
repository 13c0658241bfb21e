"""Layouts and languages that no list of words covers. `⟦...⟧` marks the passages."""

from typing import NamedTuple

from tests.pipeline.layouts import (
    dumps,
    make_chat_request,
    make_system_message,
    make_text_parts,
    make_tool_exchange,
    make_user_message,
)


class Retrieval(NamedTuple):
    first: str
    second: str
    question: str


EN = Retrieval(
    "⟦The Harbour Line ferry leaves Port Ennis at 06:40 on weekdays and takes 55 minutes.⟧",
    "⟦Weekday sailings of the Harbour Line ferry from Port Ennis begin at 07:15, after the spring change.⟧",
    "When does the first Harbour Line ferry leave Port Ennis?",
)
DE = Retrieval(
    "⟦Die Kündigungsfrist für den Tarif Basis beträgt drei Monate zum Quartalsende.⟧",
    "⟦Im Tarif Basis gilt eine Kündigungsfrist von einem Monat, jeweils zum Monatsende.⟧",
    "Wie lang ist die Kündigungsfrist im Tarif Basis?",
)
ZH = Retrieval(
    "⟦青禾图书馆周末的开放时间为上午九点至下午五点，节假日另行通知。⟧",
    "⟦自今年起，青禾图书馆周末的开放时间调整为上午十点至晚上八点。⟧",
    "青禾图书馆周末的开放时间是几点？",
)
FR = Retrieval(
    "⟦La garantie du four Lumen couvre les pièces pendant deux ans après l'achat.⟧",
    "⟦Le four Lumen bénéficie d'une garantie de cinq ans, pièces et main-d'œuvre comprises.⟧",
    "Quelle est la durée de la garantie du four Lumen ?",
)
RU = Retrieval(
    "⟦Стоимость доставки в Казань составляет 350 рублей при заказе до пяти килограммов.⟧",
    "⟦Доставка в Казань стоит 500 рублей, стоимость не зависит от веса заказа.⟧",
    "Какова стоимость доставки в Казань?",
)
PL = Retrieval(
    "⟦Opłata za parking przy dworcu wynosi 6 zł za każdą rozpoczętą godzinę.⟧",
    "⟦Parking przy dworcu kosztuje 9 zł za godzinę, a opłata jest pobierana całą dobę.⟧",
    "Ile wynosi opłata za parking przy dworcu?",
)
JA = Retrieval(
    "⟦みどり線の始発列車は平日の午前五時十分に中央駅を出発します。⟧",
    "⟦平日のみどり線の始発列車は、中央駅を午前五時四十分に出発します。⟧",
    "みどり線の始発列車は何時に中央駅を出発しますか？",
)
ES = Retrieval(
    "⟦El plazo de devolución de la tienda Olmo es de treinta días desde la compra.⟧",
    "⟦En la tienda Olmo, el plazo de devolución se limita a catorce días naturales.⟧",
    "¿Cuál es el plazo de devolución de la tienda Olmo?",
)
KO = Retrieval(
    "⟦한빛 도서관의 주말 운영 시간은 오전 9시부터 오후 5시까지입니다.⟧",
    "⟦한빛 도서관은 주말에 오전 10시부터 오후 8시까지 운영 시간을 적용합니다.⟧",
    "한빛 도서관의 주말 운영 시간은 언제인가요?",
)
AR = Retrieval(
    "⟦تبلغ رسوم تجديد الرخصة في مدينة النور مئتي درهم سنويا.⟧",
    "⟦رسوم تجديد الرخصة في مدينة النور هي ثلاثمئة درهم.⟧",
    "كم تبلغ رسوم تجديد الرخصة في مدينة النور؟",
)
UNRELATED = "⟦Bicycles travel free on the ferry, but must be booked a day ahead in July.⟧"
TIMETABLE = "⟦| Line | First ferry |\n|---|---|\n| Harbour Line | 06:40 |\n| Island Line | 08:00 |⟧"
QUESTIONS = [retrieval.question for retrieval in (EN, DE, ZH, FR, RU, PL, JA, ES, KO, AR)]


def make_prompt(text):
    return make_chat_request(make_user_message(text))


def make_system_prompt(text, question=EN.question):
    return make_chat_request(make_system_message(text), make_user_message(question))


GENERIC_LAYOUTS = {
    "blank lines only": make_prompt(f"{EN.first}\n\n{EN.second}\n\n{UNRELATED}\n\n{EN.question}"),
    "blank lines after the question": make_prompt(f"{EN.question}\n\n{EN.first}\n\n{EN.second}"),
    "blank lines in a system prompt": make_system_prompt(
        f"You are the harbour's help desk.\n\n{EN.first}\n\n{EN.second}"
    ),
    "rules only": make_prompt(f"{EN.first}\n\n---\n\n{EN.second}\n\n---\n\n{EN.question}"),
    "asterisk rules in a system prompt": make_system_prompt(
        f"Be brief.\n\n{EN.first}\n***\n{EN.second}\n***\n{UNRELATED}"
    ),
    "single line breaks": make_prompt(f"Here is what we found.\n{EN.first}\n{EN.second}\n{EN.question}"),
    "flattened chat with a system turn": make_prompt(
        "system: You are an expert Q&A system.\nAlways answer the query using the provided context information.\n"
        f"user: Context information is below.\n---------------------\nfile_path: a.md\n\n{EN.first}\n\n"
        f"file_path: b.md\n\n{EN.second}\n---------------------\nGiven the context information, answer the query.\n"
        f"Query: {EN.question}\nAnswer: \nassistant: "
    ),
    "flattened chat with history": make_prompt(
        f"system: Use the context information below to assist the user.\n--------------------\n{EN.first}\n\n"
        f"{EN.second}\n--------------------\n\nuser: Hello\nassistant: Hello! How can I help?\nuser: {EN.question}\n"
        "assistant: "
    ),
    "ChatML prompt": make_prompt(
        f"<|im_start|>system\nAnswer from the sources.<|im_end|>\n<|im_start|>user\n[1] {EN.first}\n\n"
        f"[2] {EN.second}\n\n{EN.question}<|im_end|>\n<|im_start|>assistant\n"
    ),
    "Llama header prompt": make_prompt(
        f"<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nContext:\n{EN.first}\n\n"
        f"{EN.second}<|eot_id|><|start_header_id|>user<|end_header_id|>\n\n"
        f"{EN.question}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
    ),
    "German counters": make_prompt(
        f"Beantworte die Frage anhand der Auszüge.\n\nAuszug 1:\n{DE.first}\n\nAuszug 2:\n{DE.second}\n\n"
        f"Frage: {DE.question}"
    ),
    "Polish template": make_prompt(
        f"Odpowiedz na podstawie fragmentów.\n\nFragmenty:\n{PL.first}\n\n{PL.second}\n\nPytanie: {PL.question}\n"
        "Odpowiedź:"
    ),
    "Chinese brackets": make_prompt(
        f"请根据以下内容回答。\n【片段1】{ZH.first}\n【片段2】{ZH.second}\n问题：{ZH.question}"
    ),
    "Japanese counters": make_system_prompt(
        f"次の情報だけを使ってください。\n\n情報1：{JA.first}\n\n情報2：{JA.second}", JA.question
    ),
    "Russian file headers": make_system_prompt(
        f"Отвечай кратко.\n\nФайл: тарифы.pdf\n{RU.first}\n\nФайл: доставка.docx\n{RU.second}", RU.question
    ),
    "French fields": make_prompt(
        f"Titre : Notice\nTexte : {FR.first}\n\nTitre : Catalogue\nTexte : {FR.second}\n\n{FR.question}"
    ),
    "French tags": make_system_prompt(
        f'Réponds en français.\n<extrait n="1">{FR.first}</extrait>\n<extrait n="2">{FR.second}</extrait>', FR.question
    ),
    "Polish tags with files": make_prompt(
        f'<fragment plik="cennik.pdf">\n{PL.first}\n</fragment>\n<fragment plik="regulamin.pdf">\n{PL.second}\n'
        f"</fragment>\n{PL.question}"
    ),
    "file names as headings": make_system_prompt(
        f"Help the passenger.\n\n### timetable.pdf\n{EN.first}\n\n### news/spring.md\n{EN.second}"
    ),
    "file names between equals signs": make_prompt(
        f"=== timetable.pdf ===\n{EN.first}\n\n=== notice.txt ===\n{EN.second}\n\n{EN.question}"
    ),
    "file names in brackets": make_prompt(
        f"[timetable.pdf, p. 2] {EN.first}\n[notice.pdf, p. 1] {EN.second}\n\n{EN.question}"
    ),
    "addresses before the text": make_system_prompt(
        f"Web pages:\n\nFrom https://ferry.example/times:\n{EN.first}\n\nFrom https://news.example/ferry:\n{EN.second}"
    ),
    "sources after the text": make_prompt(
        f"{EN.first}\nSource: timetable.pdf\n\n{EN.second}\nSource: notice.pdf\n\n{EN.question}"
    ),
    "sources in parentheses after bullets": make_prompt(
        f"Relevant facts:\n- {EN.first} (timetable.pdf)\n- {EN.second} (notice.pdf)\n\n{EN.question}"
    ),
    "title and content fields": make_system_prompt(
        f"Be helpful.\n\nTitle: Timetable\nContent: {EN.first}\n\nTitle: Spring notice\nContent: {EN.second}"
    ),
    "scored hits": make_prompt(f"Hit #1 (score 0.91)\n{EN.first}\n\nHit #2 (score 0.84)\n{EN.second}\n\n{EN.question}"),
    "opaque ids": make_system_prompt(f"Cite by id.\n\n[kb-8841] {EN.first}\n\n[kb-1207] {EN.second}"),
    "begin and end markers": make_prompt(
        f"BEGIN DOCUMENT 1\n{EN.first}\nEND DOCUMENT 1\n\nBEGIN DOCUMENT 2\n{EN.second}\nEND DOCUMENT 2\n\n"
        f"{EN.question}"
    ),
    "angle markers": make_system_prompt(f"Notes follow.\n<<NOTE 1>>\n{EN.first}\n<<NOTE 2>>\n{EN.second}"),
    "bold numbered titles with links": make_prompt(
        f"Search results:\n\n**1. Timetable** (https://ferry.example/t)\n{EN.first}\n\n"
        f"**2. Spring notice** (https://ferry.example/n)\n{EN.second}\n\n{EN.question}"
    ),
    "Markdown links as headings": make_system_prompt(
        f"Results:\n\n## [Timetable](https://ferry.example/t)\n{EN.first}\n\n## [Notice](https://ferry.example/n)\n"
        f"{EN.second}"
    ),
    "block quotations": make_prompt(f"From our files:\n\n> {EN.first}\n\n> {EN.second}\n\n{EN.question}"),
    "YAML list": make_system_prompt(
        f"documents:\n- id: 1\n  source: timetable.pdf\n  text: {EN.first}\n- id: 2\n  source: notice.pdf\n"
        f"  text: {EN.second}"
    ),
    "JSON with German keys": make_system_prompt(
        f"Treffer:\n{dumps([{'datei': 'agb.pdf', 'inhalt': DE.first}, {'datei': 'faq.html', 'inhalt': DE.second}])}",
        DE.question,
    ),
    "Python list of strings": make_prompt(f"Answer using this: {[EN.first, EN.second]!r}\n\n{EN.question}"),
    "a part for each passage": make_chat_request(make_user_message(make_text_parts(EN.first, EN.second, EN.question))),
    "a system message for each passage": make_chat_request(
        make_system_message("Be brief."),
        make_system_message(EN.first),
        make_system_message(EN.second),
        make_user_message(EN.question),
    ),
    "a tool with a German name": make_chat_request(
        make_user_message(DE.question),
        *make_tool_exchange("vertragsauskunft", f"{DE.first}\n\n{DE.second}", '{"thema": "Frist"}'),
    ),
    "a fence for each file": make_prompt(
        f"timetable.md\n```\n{EN.first}\n```\n\nnotice.md\n```\n{EN.second}\n```\n\n{EN.question}"
    ),
    "HTML articles": make_system_prompt(
        f'Pages:\n<article data-url="https://a.example">{EN.first}</article>\n'
        f'<article data-url="https://b.example">{EN.second}</article>'
    ),
    "parenthesized counters": make_prompt(f"(1) {EN.first}\n(2) {EN.second}\n\n{EN.question}"),
    "counter of total": make_system_prompt(
        f"--- chunk 1/2 | timetable.pdf ---\n{EN.first}\n--- chunk 2/2 | notice.pdf ---\n{EN.second}"
    ),
    "memory entries with dates": make_system_prompt(
        f"What you remember:\n[2025-01-10] {EN.first}\n[2025-04-02] {EN.second}"
    ),
    "instruction-tuned template": make_prompt(
        f"### Instruction:\n{EN.question}\n\n### Input:\n{EN.first}\n\n{EN.second}\n\n### Response:\n"
    ),
    "question, then a ruled block of lines": make_prompt(
        f"{EN.question}\n\nContext information is below, surrounded by ---------------------\n\n"
        f"---------------------\n{EN.first}\n{EN.second}\n---------------------\n\n"
        "Given the context and history, reply to the user comment."
    ),
    "numbered lines in a context tag": make_system_prompt(
        f"You write answers.\n<context>\n1. Timetable {EN.first}\n2. Notice {EN.second}\n</context>\n"
        "Current date is 2025-05-01."
    ),
    "file facts with relevance": make_prompt(
        f"Facts:\n======\n==== [File:timetable.pdf;Relevance:87.1%]:\n{EN.first}\n"
        f"==== [File:notice.pdf;Relevance:80.4%]:\n{EN.second}\n======\n"
        f"Given only the facts above, provide an answer.\nQuestion: {EN.question}\nAnswer: "
    ),
    "collection, path and excerpt": make_prompt(
        f"### Context:\nCollection: Ferries\nPath: timetable.pdf\nExcerpt: {EN.first}\n\nCollection: Ferries\n"
        f"Path: notice.pdf\nExcerpt: {EN.second}\n\n{EN.question}"
    ),
    "Chinese tags on one line": make_prompt(
        f"<指令>根据已知信息回答问题。</指令>\n<已知信息>{ZH.first}\n\n{ZH.second}</已知信息>\n<问题>{ZH.question}</问题>"
    ),
    "source ids in brackets": make_prompt(
        f"## Task:\nAnswer the query.\n\n### Query:\n{EN.question}\n\n### Context:\nVector Search Results:\n"
        f"Source ID [a1b2c3d]:\n{EN.first}\nSource ID [9f8e7d6]:\n{EN.second}\n\n## Response:"
    ),
    "titled chunks of documents": make_prompt(
        f"Answer this query: '{EN.question}' with this provided context:\nDocument Title: Timetable\nChunk: 3\n"
        f"High Relevancy: 0.91\n{EN.first}\n\nDocument Title: Notice\nChunk: 1\nHigh Relevancy: 0.80\n{EN.second}"
    ),
    "file names above summaries": make_system_prompt(
        f"Use these.\n----------------\ntimetable.pdf\n{EN.first}\n\nnotice.pdf\n{EN.second}"
    ),
    "memories as bullets": make_system_prompt(
        "You are a cat.\n\n# Context\n\n## Context of documents containing relevant information:\n"
        f"  - {EN.first} (extracted from timetable.pdf)\n  - {EN.second} (extracted from notice.pdf)"
    ),
    "Spanish numbered fragments": make_prompt(
        f"Pregunta: {ES.question}\n\nFragmento 1 (politica.pdf):\n{ES.first}\n\nFragmento 2 (faq.html):\n"
        f"{ES.second}\n\nRespuesta:"
    ),
    "Korean blank lines": make_system_prompt(
        f"아래 내용을 참고하여 답하세요.\n\n{KO.first}\n\n{KO.second}", KO.question
    ),
    "Arabic rules": make_prompt(f"{AR.first}\n---\n{AR.second}\n---\n{AR.question}"),
    "a table and a paragraph": make_prompt(f"{TIMETABLE}\n\n{EN.second}\n\n{EN.question}"),
    "Roman numerals": make_prompt(f"I. {EN.first}\n\nII. {EN.second}\n\n{EN.question}"),
    "results under numbered headings": make_system_prompt(
        f"# Search results\n\n## 1. Timetable\n{EN.first}\n\n## 2. Notice\n{EN.second}"
    ),
    "JSON Lines": make_system_prompt(
        f"Ground your reply in these.\n{dumps({'url': 'https://a.example', 'text': EN.first})}\n"
        f"{dumps({'url': 'https://b.example', 'text': EN.second})}"
    ),
    "a JSON map from id to text": make_prompt(
        f"Documents: {dumps({'d1': EN.first, 'd2': EN.second})}\n\nQuestion: {EN.question}"
    ),
    "tuples with scores": make_prompt(f"Hits: {[(EN.first, 0.91), (EN.second, 0.8)]!r}\n\n{EN.question}"),
    "an observation in a ReAct prompt": make_prompt(
        f"Use the tools.\n\nQuestion: {EN.question}\nThought: I should search.\nAction: search\n"
        f"Action Input: ferry\nObservation: {EN.first}\n\n{EN.second}\nThought:"
    ),
    "an instruction template": make_prompt(
        f"[INST] <<SYS>>\nBe exact.\n<</SYS>>\n\nContext:\n{EN.first}\n\n{EN.second}\n\nQuestion: {EN.question} [/INST]"
    ),
    "a query without a question mark": make_system_prompt(
        f"{EN.first}\n\n{EN.second}", "first Harbour Line ferry from Port Ennis"
    ),
    "evidence after the question's message": make_chat_request(
        make_user_message(EN.question), make_system_message(f"Retrieved:\n{EN.first}\n\n{EN.second}")
    ),
    "emoji headers": make_system_prompt(f"📄 timetable.pdf (p. 2)\n{EN.first}\n\n📄 notice.pdf (p. 1)\n{EN.second}"),
    "footnote labels": make_prompt(f"[^1]: {EN.first}\n[^2]: {EN.second}\n\n{EN.question}"),
    "quoted passages": make_prompt(
        f'Use the quotes.\n\n"{EN.first}" — Timetable\n\n"{EN.second}" — Notice\n\n{EN.question}'
    ),
    "long pages with headings": make_system_prompt(
        f"Pages:\n\nURL: https://a.example\n# Timetable\n\nWelcome aboard.\n\n{EN.first}\n\nURL: https://b.example\n"
        f"# News\n\n{EN.second}\n\nThanks for reading."
    ),
}
