"""An upstream that answers the detector's prompts from a script."""

import math
import re

from aiohttp import web

from evenhand.detection.model import prompts


def make_logprobs(text, probability):
    """One token a word. At each label, the written word has `probability` and the other has the rest."""
    entries = []
    for token in re.findall(r"\s*\S+", text):
        other = {" yes": " no", " no": " yes", " German": " English"}.get(token)
        alternatives = [(token, probability), (other, 1 - probability)] if other else [(token, 1)]
        top_logprobs = [{"token": name, "logprob": math.log(share)} for name, share in alternatives]
        entries.append(top_logprobs[0] | {"top_logprobs": top_logprobs})
    return {"content": entries}


class ScriptedModel:
    """An aiohttp handler. `answers` maps text in a chunk to the value that the model reads from it."""

    def __init__(self, answers, verdict="Same subject: yes\nSame value: no\nCurrent: unknown"):
        self.answers, self.verdict = answers, verdict
        self.probability, self.has_logprobs, self.language = 0.995, True, "English"
        self.latest, self.descriptions = "no", "A: loan period\nB: loan period"
        self.bodies = []

    def get_contents(self, prompt):
        messages = (body["messages"] for body in self.bodies)
        return [each[-1]["content"] for each in messages if each[0]["content"] == prompt.instruction]

    async def __call__(self, request):
        self.bodies.append(body := await request.json())
        text = self._write_text(body["messages"][0]["content"], body["messages"][-1]["content"])
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        if self.has_logprobs:
            choice["logprobs"] = make_logprobs(text, self.probability)
        return web.json_response({"choices": [choice]})

    def _write_text(self, instruction, content):
        if instruction == prompts.READING_PROMPT.instruction:
            value = next((value for key, value in self.answers.items() if key in content), None)
            return f"Answers: yes\nValue: {value}" if value else "Answers: no\nValue: none"
        if instruction == prompts.COMPARISON_PROMPT.instruction:
            return f"{self.descriptions}\n{self.verdict}"
        if instruction == prompts.QUESTION_PROMPT.instruction:
            return f"Language: {self.language}\nLatest: {self.latest}"
        return "Übersetzt." if instruction == prompts.TRANSLATION_PROMPT.instruction else "Fine."
