from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.protocol.sse import EventSplitter, encode_event, parse_events

PAYLOADS = st.lists(st.dictionaries(st.text(max_size=3), st.text(max_size=8), max_size=2), max_size=4)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    PAYLOADS, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sampled_from([b"", b": ping\n", b":\n\n"]), st.integers(1, 9)
)
def test_events_independent_of_chunk_size_and_line_ending(payloads, newline, comment, chunk_size):
    stream = b"".join(comment + encode_event(payload, "name") for payload in payloads).replace(b"\n", newline)
    splitter = EventSplitter()
    chunks = [stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size)]
    raw_events = [raw for chunk in chunks for raw in splitter.split_chunk(chunk)]
    assert b"".join(raw_events) + splitter.remainder == stream
    events = [event for raw in raw_events for event in parse_events(raw) if event.data is not None]
    assert [(event.name, event.parse_json()) for event in events] == [("name", payload) for payload in payloads]


def test_data_lines_joined():
    [event] = parse_events(b'id: 1\ndata:{"a":\n: comment\ndata: 1}')
    assert event.parse_json() == {"a": 1}
