"""Ask one question over two sources that disagree, with Evenhand off and then on.

Start `scripts/serve`, then run `.venv/bin/python examples/conflict.py [BASE_URL]`.
"""

import os
import sys

from openai import OpenAI

PROMPT = """Answer from the documents, in one sentence.

<document source="handbook.md">
Employees are welcome to work from home for up to two days a week. Please keep your calendar current.
</document>
<document source="managers-faq.txt">
All staff may work remotely three days each week. No approval is needed.
</document>

How often can I work from home?"""

base_url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
client = OpenAI(base_url=base_url, api_key=os.environ.get("EVENHAND_API_KEY", "unused"))
model = client.models.list().data[0].id

for mode in ("off", "on"):
    response = client.chat.completions.with_raw_response.create(
        model=model,
        messages=[{"role": "user", "content": PROMPT}],
        temperature=0,
        max_tokens=100,
        extra_headers={"X-Evenhand-Mode": mode},
    )
    print(f"Evenhand {mode} (applied: {response.headers['X-Evenhand-Applied'] or 'nothing'})")
    print(f"  {response.parse().choices[0].message.content}\n")
