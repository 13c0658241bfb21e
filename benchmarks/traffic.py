"""Chat requests of a given size, no two alike, and the processes that serve them."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from tests.support.servers import find_free_port

KEY = "sk-benchmark-0123456789abcdef"
_SYLLABLES = "ka ro mi tel van dor sha lu bre nok pia zen ur fal os wy".split()
_CLAUSES = (
    "was rebuilt after a storm in {year}",
    "guides ships past the reefs near {town}",
    "is looked after by a trust based in {town}",
    "can be reached on foot at low tide",
    "had its lamp replaced in {year}, when the keepers left",
    "draws about {count} visitors in a good summer",
)


def _make_name(rng):
    return "".join(rng.choices(_SYLLABLES, k=3)).title()


def _make_prose(rng):
    name = _make_name(rng)
    clauses = (
        clause.format(year=rng.randint(1850, 1990), town=_make_name(rng), count=rng.randint(200, 9000))
        for clause in rng.sample(_CLAUSES, 6)
    )
    return f"The {name} lighthouse stands on a low headland. " + " ".join(f"It {clause}." for clause in clauses)


def _make_table(rng, first=()):
    rows = [*first, *((_make_name(rng), f"{rng.randint(10, 90)} m") for _ in range(8))]
    lines = (f"| {name} | {height} | {rng.randint(1800, 1990)} | {_make_name(rng)} |" for name, height in rows)
    return "| Lighthouse | Height | First lit | Builder |\n|---|---|---|---|\n" + "\n".join(lines)


def _make_facts(rng):
    return {"height": f"{rng.randint(10, 90)} m", "location": _make_name(rng), "first_lit": rng.randint(1800, 1990)} | {
        "builder": f"{_make_name(rng)} {_make_name(rng)}",
        "range": f"{rng.randint(5, 30)} km",
    }


def _make_infobox(rng):
    fields = "".join(f"| {key} = {value}\n" for key, value in ({"name": _make_name(rng)} | _make_facts(rng)).items())
    return "{{Infobox lighthouse\n" + fields + "}}"


def _make_triples(rng):
    name = _make_name(rng)
    return "\n".join(f"({name}, {key}, {value})" for key, value in _make_facts(rng).items())


def make_history_request(rng, size, separator=". "):
    """Return a chat without evidence. `separator` ends each sentence but the last of a message."""
    messages = []
    while sum(len(message["content"]) + 35 for message in messages) < size:
        messages += [
            {"role": role, "content": _make_prose(rng).replace(". ", separator)} for role in ("user", "assistant")
        ]
    return {"model": "m", "messages": [*messages, {"role": "user", "content": "Which should I visit first?"}]}


def make_evidence_request(rng, size):
    """Prose, tables, infoboxes and triples, among which one table and one record disagree."""
    name = _make_name(rng) + "holm"  # No other name ends so, however many are drawn.
    chunks = [_make_table(rng, [(name, "41 m")]), f"Lighthouse: {name}\nHeight: 47 m\nFoundation: granite"]
    while sum(len(chunk) + 45 for chunk in chunks) < size:
        # Larger requests get longer chunks as well as more of them.
        part_count = max(1, round((size / 8000) ** 0.5))
        make_chunk = rng.choice((_make_prose, _make_prose, _make_table, _make_infobox, _make_triples))
        chunks.append("\n\n".join(make_chunk(rng) for _ in range(part_count)))
    rng.shuffle(chunks)
    documents = "".join(f'<document id="{n}">\n{chunk}\n</document>\n' for n, chunk in enumerate(chunks, 1))
    content = f"<documents>\n{documents}</documents>\n\nWhat is the height of the {name} lighthouse?"
    return {"model": "m", "messages": [{"role": "user", "content": content}]}


def convert_request(request, path):
    """Return a chat request's conversation as a body for the route `path`."""
    messages = request["messages"]
    if path == "completions":
        return {"model": "m", "prompt": "\n\n".join(message["content"] for message in messages)}
    if path == "responses":
        return {"model": "m", "input": messages}
    return request | {"max_tokens": 100} if path == "messages" else request


class ServerProcess:
    def __init__(self, process, port):
        self.process, self.port = process, port
        self.url = f"http://127.0.0.1:{port}/v1"
        self.start_megabytes = self.get_megabytes()
        self.start_cpu_seconds = self.get_cpu_seconds()

    def get_cpu_seconds(self):
        """Return the CPU time of the server and its worker processes, including those that have exited."""
        return sum(sum(process.cpu_times()[:4]) for process in self._list_processes())

    def get_megabytes(self):
        return sum(process.memory_info().rss for process in self._list_processes()) / 1e6

    def _list_processes(self):
        return [self.process, *self.process.children(recursive=True)]


@contextmanager
def run_server(*command, port=None, env=None):
    """Run a command, with `{port}` filled in, until it listens; stop it afterwards."""
    port, start_time = port or find_free_port(), time.perf_counter()
    arguments = [str(argument).replace("{port}", str(port)) for argument in command]
    process = psutil.Popen(
        arguments, env=os.environ | (env or {}), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while True:
            assert process.poll() is None and time.perf_counter() - start_time < 300, f"{arguments} did not start"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)
        yield ServerProcess(process, port)
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def run_mock_model(port=None):
    return run_server(sys.executable, "-m", "benchmarks.servers", "upstream", "{port}", port=port)


def run_evenhand(upstream):
    command = sys.executable, "-m", "evenhand", "serve", "--upstream", upstream.url, "--port", "{port}"
    return run_server(*command, env={"EVENHAND_API_KEYS": KEY, "EVENHAND_OPTIONS__DETECT": "rules"})
