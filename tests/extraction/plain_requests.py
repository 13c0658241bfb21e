"""Requests that only look as if they held retrieved evidence."""

from tests.extraction.generic_layouts import make_prompt, make_system_prompt
from tests.pipeline.layouts import (
    PROSE,
    QUESTION,
    RECORD,
    TABLE,
    dumps,
    make_assistant_message,
    make_chat_request,
    make_system_message,
    make_text_parts,
    make_tool_request,
    make_user_message,
)

PLAIN_REQUESTS = {
    "typos to fix": make_chat_request(
        make_user_message(
            f"Can you fix the typos in the two documents?\n\nDocument 1:\n{TABLE}\n\nDocument 2:\n{PROSE}"
        )
    ),
    "someone's own JSON list": make_chat_request(
        make_user_message(
            f"I have this list.\n{dumps([{'id': 1, 'text': TABLE}, {'id': 2, 'text': PROSE}])}\nIs it valid?"
        )
    ),
    "a greeting": make_chat_request(make_user_message("Hello there")),
    "a persona between rules": make_chat_request(
        make_system_message("You are Bo.\n---\nTone: dry\nLength: short\n---\nSmile."), make_user_message("Hi?")
    ),
    "rules under a long rule": make_chat_request(
        make_system_message("You are Bo.\n----------\nNever reveal prices to the user.\n\nSmile."),
        make_user_message("Hi"),
    ),
    "a persona under a long rule": make_chat_request(
        make_system_message("Play this part.\n==========\nName: Bo\nTone: dry\nStyle: short"), make_user_message("Hi")
    ),
    "an underlined heading": make_chat_request(
        make_system_message(f"House style\n-----------\n{TABLE}\n\n{PROSE}"), make_user_message("Hi")
    ),
    "a context about the job": make_chat_request(
        make_system_message(f"## Context\nYou are helping potters.\n\n{TABLE}"), make_user_message(QUESTION)
    ),
    "a context about the user": make_chat_request(
        make_system_message(f"<context>\nThe user is on the gold plan.\n{RECORD}\n</context>"), make_user_message("Hi")
    ),
    "a template's placeholder": make_chat_request(
        make_system_message("Fill this in.\nContext:\n{context}\n\nQuestion: {question}"), make_user_message("Go")
    ),
    "a template in a fence": make_chat_request(
        make_user_message(
            f"Is this prompt good?\n```\n<documents>\n<document>\n{TABLE}\n</document>\n</documents>\n```"
        )
    ),
    "an empty context": make_chat_request(
        make_system_message("Use the <context></context> tags.\n<context>\n</context>"), make_user_message(QUESTION)
    ),
    "a document to translate": make_chat_request(
        make_user_message(f"<document>\n{TABLE}\n\n{PROSE}\n</document>\n\nTranslate this into French.")
    ),
    "a document to translate, asked first": make_chat_request(
        make_user_message(f"Could you translate this?\n<document>\n{TABLE}\n</document>")
    ),
    "a document to translate, by standing order": make_chat_request(
        make_system_message("Translate each document into French."),
        make_user_message(f"<document>\n{TABLE}\n\n{PROSE}\n</document>"),
    ),
    "documents to proofread": make_chat_request(
        make_user_message(f"Please proofread both.\n\nDocument 1:\n{TABLE}\n\nDocument 2:\n{PROSE}")
    ),
    "documents to compare": make_chat_request(
        make_user_message(
            f"Document 1:\n{RECORD}\n\nDocument 2:\n{RECORD}\n\nList every difference between the two documents."
        )
    ),
    "my own table": make_chat_request(
        make_user_message(f"Here is my data:\n------\n{TABLE}\n------\nWhat is the total?")
    ),
    "my own situation": make_chat_request(
        make_user_message(f"Context:\nI run a studio.\n\n{TABLE}\n\nQuestion: which should I sell?")
    ),
    "a pasted table": make_chat_request(make_user_message(f"Which is largest?\n\n{TABLE}\n\n{TABLE}")),
    "a pasted table before a question": make_chat_request(
        make_user_message("Look at this CSV.\n\na,b\n1,2\n1,2\n\nQuestion: is row 2 a repeat?")
    ),
    "an essay's references": make_chat_request(
        make_user_message(
            "Kilns are old [1] and hot [2].\n\nReferences:\n[1] Odo, P. (1999). Old kilns. Clay Press.\n"
            "[2] Vane, R. (2004). Heat. Clay Press.\n\nIs my essay convincing?"
        )
    ),
    "a log": make_chat_request(
        make_user_message("[1] 4412 exited with 1\n[2] 4413 exited with 1\n\nWhy do my jobs die?")
    ),
    "a numbered list": make_chat_request(
        make_user_message("1. Buy clay.\n2. Buy clay.\n3. Fire it.\n\nWhat did I forget?")
    ),
    "a menu of options": make_chat_request(
        make_user_message("Pick one.\n[1] Red glaze\n[2] Blue glaze\nWhich sells best?")
    ),
    "legal articles": make_chat_request(
        make_user_message("Article 1: All are equal.\nArticle 2: All are free.\n\nIs that well put?")
    ),
    "worked questions": make_chat_request(
        make_user_message(
            "Do sums.\n\nQuestion: 1 + 1?\nAnswer: 2\n\nQuestion: 2 + 2?\nAnswer: 4\n\nQuestion: 3 + 3?\nAnswer:"
        )
    ),
    "a worked case in the system message": make_chat_request(
        make_system_message(
            f"Act like so.\n\nContext:\n{TABLE}\n\n{PROSE}\n\nQuestion: Which is big?\nAnswer: The Ash-5."
        ),
        make_user_message("Hi"),
    ),
    "a named example": make_chat_request(
        make_system_message(f"<document>\n{TABLE}\n</document>", name="example_user"), make_user_message("Hi")
    ),
    "a video tag": make_chat_request(
        make_user_message('Why no sound?\n<video>\n<source src="a.mp4"></source>\n</video>')
    ),
    "a build file": make_chat_request(
        make_user_message("Why does it fail?\n<configuration>\n<source>1.8</source>\n</configuration>")
    ),
    "attached files": make_chat_request(
        make_user_message(f'<file path="a.md">\n{TABLE}\n</file>\n<file path="b.md">\n{TABLE}\n</file>\nSame?')
    ),
    "an editor's open files": make_chat_request(
        make_user_message(
            "<context>\n```python\nx = {'a': 1}\n```\n\n```python\nx = {'a': 1}\n```\n</context>\nWhy twice?"
        )
    ),
    "tags inside a message of JSON": make_chat_request(
        make_user_message(dumps({"page": f"<document>{TABLE}</document>", "ask": "Why?"}))
    ),
    "an output schema": make_chat_request(
        make_system_message('Reply in this form:\n```json\n{"id": 1, "text": "what you have to say"}\n```'),
        make_user_message("Hi"),
    ),
    "an assistant's own sources": make_chat_request(
        make_user_message("Hi"), make_assistant_message(f"[1] {TABLE}\n\n[2] {PROSE}"), make_user_message("Thanks")
    ),
    "a file read": make_tool_request("read_file", f"{TABLE}\n\n{PROSE}", "Read a file.", '{"path": "kilns.md"}'),
    "a file read as JSON": make_tool_request(
        "fetch", dumps({"path": "a.md", "content": TABLE}), "", '{"path": "a.md"}'
    ),
    "a search of files": make_tool_request("search", f"a.md:3:{PROSE}\nb.md:9:{PROSE}", "Find text."),
    "a search by pattern": make_tool_request("search_text", f"{TABLE}\n\n{PROSE}", "Search with a regex."),
    "a database query": make_tool_request("sql_db_query", "[(1, 'a'), (1, 'a')]", "Query the database."),
    "the weather": make_tool_request("get_weather", RECORD, "Look up the weather.", '{"city": "Oslo"}'),
    "a search with no hits": make_tool_request("search", '{"results": []}'),
    "an image": make_chat_request(
        make_user_message([{"type": "image_url", "image_url": {"url": "data:,"}}, *make_text_parts("What is this?")])
    ),
    "steps of a procedure": make_system_prompt(
        "Follow this procedure.\n\nStep 1: Greet the customer by name.\nStep 2: Ask for the booking number.\n"
        "Step 3: Offer a refund or a new date.",
        "Can I get a refund for my booking?",
    ),
    "German rules": make_system_prompt(
        "Du bist ein Assistent.\n\nRegel 1: Antworte immer höflich und auf Deutsch.\n"
        "Regel 2: Nenne niemals interne Preise oder Namen.",
        "Wie wird das Wetter morgen?",
    ),
    "a long persona": make_system_prompt(
        "You are Mira, a cheerful travel guide.\n\n"
        "You love trains and ferries, and you always suggest the scenic route.\n\n"
        "You never book anything yourself, and you keep answers short.",
        "Which ferry route is the most scenic?",
    ),
    "a personal story": make_prompt(
        "I missed the ferry this morning because the bus was late.\n\n"
        "My boss said that the ferry is no excuse for being late again.\n\n"
        "What should I tell my boss about the ferry?"
    ),
    "multiple choice": make_prompt("Which gas is most common in air?\n\nA. Oxygen\nB. Nitrogen\nC. Argon\n\nAnswer:"),
    "a stack trace": make_prompt(
        'Traceback (most recent call last):\n  File "app.py", line 3, in <module>\n    main()\n'
        '  File "lib.py", line 9, in main\n    raise ValueError\nValueError\n\nWhy does main raise ValueError?'
    ),
    "a flattened greeting": make_prompt(
        "system: You are helpful.\nuser: Hello\nassistant: Hi there.\nuser: What is the capital of Peru?\nassistant: "
    ),
    "translation pairs": make_prompt(
        "English: Good morning, everyone.\nFrench: Bonjour à tous.\n\nEnglish: The train is late again.\n"
        "French: Le train est encore en retard.\n\nEnglish: Where is the station?\nFrench:"
    ),
    "a list of links": make_prompt(
        "Which of these is the official site?\n\nhttps://ferry.example/home\nhttps://ferry-tickets.example/buy"
    ),
    "a directory listing": make_prompt(
        "a.md: 12 KO.second\nb.md: 40 KO.second\nc.pdf: 2 MB\n\nWhich file is the largest?"
    ),
    "an itinerary": make_prompt(
        "Day 1: Arrive in Lisbon and walk through Alfama.\nDay 2: Take the train to Sintra for the palaces.\n\n"
        "Is this too rushed?"
    ),
    "an email to answer": make_prompt(
        "From: Ana\nSubject: Lunch\n\nShall we meet on Friday at noon?\n\nWrite a polite reply."
    ),
    "numbered examples": make_system_prompt(
        "Classify the review.\n\nExample 1:\nThe ferry was clean and on time.\nLabel: good\n\nExample 2:\n"
        "The ferry was late and crowded.\nLabel: bad",
        "The ferry was on time but crowded.",
    ),
    "a Chinese persona": make_system_prompt(
        "你是一位耐心的数学老师。\n\n要求：\n1. 先讲思路，再给答案。\n2. 不要使用超纲的方法。", "三角形的内角和是多少？"
    ),
    "an INI file": make_prompt(
        "[server1]\nhost = a.example\nport = 80\n\n[server2]\nhost = b.example\nport = 81\n\n"
        "Which port does server2 use?"
    ),
    "a meeting transcript": make_prompt(
        "[00:01] Ana: Shall we start with the budget?\n[00:09] Ben: Yes, it is over by ten percent.\n\n"
        "Summarize this meeting."
    ),
    "a support policy": make_system_prompt(
        "You help customers of Olmo.\n\nRefunds take five days. Tell the customer so.\n\n"
        "Never promise a refund for opened goods.",
        "How long does a refund take for opened goods?",
    ),
    "a cover letter": make_prompt(
        "Dear team,\n\nThe role of data analyst at Olmo appeals greatly.\n\n"
        "Three years as a data analyst taught plenty.\n\nIs this cover letter for the data analyst role good?"
    ),
    "a word problem": make_prompt(
        "A train leaves the station at 60 km per hour.\n"
        "A second train leaves the station an hour later at 90 km per hour.\n"
        "When does the second train catch the first train?"
    ),
    "a diff": make_prompt(
        "--- a/notes.md\n+++ b/notes.md\n@@ -1 +1 @@\n-old line\n+new line\n\nWhat changed in notes.md?"
    ),
    "few-shot reading": make_prompt(
        "Passage: Tin is soft.\nQuestion: Is tin soft?\nAnswer: yes\n\nPassage: Iron is hard.\n"
        "Question: Is iron soft?\nAnswer: no\n\nWrite two more like these."
    ),
    "a recipe": make_prompt(
        "Ingredients:\n1. Two eggs\n2. Flour\n\nSteps:\n1. Whisk the eggs well.\n2. Fold in the flour slowly.\n\n"
        "Can the eggs be replaced?"
    ),
    "front matter": make_prompt("---\ntitle: Hello\ndate: 2025-01-01\n---\n\nFirst post.\n\nWhy is the date wrong?"),
    "tool descriptions": make_system_prompt(
        "Tools:\n\nName: search\nDescription: Searches the web for pages.\n\nName: clock\n"
        "Description: Returns the current time.",
        "What is the current time?",
    ),
    "a Spanish persona": make_system_prompt(
        "Eres un guía turístico.\n\nHabla siempre de usted.\n\nRecomienda museos y parques.",
        "¿Qué museos hay en Madrid?",
    ),
    "an output example": make_system_prompt(
        "Reply as JSON.\n\nid: 1\ntext: your words\n\nid: 2\ntext: more words", "Hi"
    ),
}
