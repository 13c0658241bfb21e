"""Invented retrieval results: a question and its documents."""

from typing import NamedTuple


class Retrieved(NamedTuple):
    text: str
    source: str
    title: str
    date: str


class Retrieval(NamedTuple):
    question: str
    documents: list[Retrieved]


def make_retrieval(question, texts, sources, titles):
    dates = ["2023-04-18", "2025-02-03", "2024-09-27"]
    return Retrieval(question, [Retrieved(*fields) for fields in zip(texts, sources, titles, dates, strict=False)])


SHORT = make_retrieval(
    "How long is the warranty on the K2 kettle?",
    ["The K2 kettle has a two-year warranty.", "All kettles are covered for 36 months.", "Descale the K2 monthly."],
    ["k2_manual.pdf", "terms.md", "care.txt"],
    ["K2 manual", "Terms of sale", "Care guide"],
)
MEDIUM = make_retrieval(
    "How many days of parental leave do employees get?",
    [
        "Employees with a year of service receive 60 days of paid parental leave. The leave may be split into two "
        "periods, and must end before the child's second birthday.",
        "Paid parental leave is 80 working days for every permanent employee. Managers cannot refuse a request "
        "that was filed eight weeks ahead.",
        "Unused vacation days expire on 31 March. You should ask your manager before you book more than ten days.",
    ],
    ["handbook/leave.pdf", "hr/benefits.docx", "wiki/vacation.html"],
    ["Employee handbook", "Benefits overview", "Vacation rules"],
)
LONG = make_retrieval(
    "what is the maximum upload size",
    [
        "## Uploading files\n\nDrag a file onto the project page, or call the upload endpoint. A file may be up to "
        "2 GB.\n\nLarge files are sent in parts:\n\n1. Open a session.\n2. Send each part.\n3. Close the session."
        "\n\nNote: a session expires after one hour.",
        "Why was my upload rejected?\nMost rejections are caused by size. The gateway refuses bodies over 500 MB, "
        "whatever the plan.\n\nIf the file is smaller, check its type. Executables are blocked by default, and an "
        "administrator can allow them.",
        "and are kept for thirty days in the recycle bin. After that they are removed from every replica, and "
        "support cannot restore them. Storage that the recycle bin uses counts toward the",
    ],
    ["https://docs.example.com/upload", "https://help.example.com/faq", "https://docs.example.com/delete"],
    ["Uploads", "Troubleshooting", "Deleting files"],
)
WEB = make_retrieval(
    "Tell me the height of the Varde lighthouse.",
    [
        "Built in 1887, the Varde lighthouse stands 41 m tall and is open to visitors from May to September ...",
        "At 38 metres, Varde is the second-tallest lighthouse on the coast. Tickets cost 6 euros.",
        "The keeper's cottage now houses a cafe and a small museum of shipwrecks.",
    ],
    ["https://travel.example.org/varde", "https://coast.example.net/lights", "https://news.example.com/cafe"],
    ["Visiting Varde", "Lighthouses of the coast", "A new cafe opens"],
)
RECORDS = make_retrieval(
    "What does the Team plan cost?",
    [
        "| Plan | Price | Seats |\n|---|---|---|\n| Solo | $9 | 1 |\n| Team | $49 | 10 |",
        "plan: Team\nprice: $59\nseats: 10",
        "The Team plan includes priority support and single sign-on.",
    ],
    ["pricing.md", "plans.csv", "features.md"],
    ["Pricing", "Plan export", "Features"],
)
GERMAN = make_retrieval(
    "Wie hoch ist die Kaution für einen Transporter?",
    [
        "Für Transporter verlangen wir eine Kaution von 300 Euro. Sie wird nach der Rückgabe erstattet.",
        "Die Kaution beträgt bei allen Nutzfahrzeugen 500 Euro und wird auf der Kreditkarte reserviert.",
    ],
    ["agb.pdf", "preisliste.pdf"],
    ["Mietbedingungen", "Preisliste"],
)
FRENCH = make_retrieval(
    "Quel est le délai de rétractation ?",
    [
        "Le client dispose de quatorze jours pour se rétracter, à compter de la livraison.",
        "Vous pouvez renvoyer tout article sous trente jours. Les frais de retour sont offerts.",
    ],
    ["cgv.pdf", "retours.html"],
    ["Conditions de vente", "Retours"],
)
SPANISH = make_retrieval(
    "¿A qué hora cierra la piscina municipal?",
    [
        "La piscina municipal abre de lunes a viernes hasta las 21:00.",
        "Desde junio, la piscina cierra a las 22:30 todos los días, incluidos los festivos.",
    ],
    ["horarios.pdf", "avisos.txt"],
    ["Horarios", "Avisos"],
)
RUSSIAN = make_retrieval(
    "Сколько стоит доставка по городу?",
    [
        "Доставка по городу стоит 300 рублей и занимает один день.",
        "Курьерская доставка в пределах города обойдётся в 450 рублей. Самовывоз бесплатный.",
    ],
    ["dostavka.md", "tarify.pdf"],
    ["Доставка", "Тарифы"],
)
CHINESE = make_retrieval(
    "出差住宿每晚的报销上限是多少",
    [
        "员工出差住宿费每晚不得超过四百元，超出部分自理。",
        "自今年起，住宿报销上限调整为每晚五百元。",
        "报销单须在三十日内提交。",
    ],
    ["差旅制度.pdf", "财务通知.docx", "报销流程.md"],
    ["差旅制度", "财务通知", "报销流程"],
)
JAPANESE = make_retrieval(
    "図書の貸出期間は何日ですか？",
    ["図書の貸出期間は十四日間です。延長は一回までできます。", "貸出期間は三週間で、一人十冊まで借りられます。"],
    ["riyou.pdf", "annai.html"],
    ["利用規則", "利用案内"],
)
KOREAN = make_retrieval(
    "주차 요금은 시간당 얼마인가요?",
    ["주차 요금은 시간당 2,000원이며 처음 30분은 무료입니다.", "방문객 주차는 한 시간에 3,000원입니다."],
    ["parking.pdf", "visitors.md"],
    ["주차 안내", "방문 안내"],
)
