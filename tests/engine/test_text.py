from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from evenhand.engine.text import IncrementalDetokenizer, StopStringFilter, build_logprob_entry
from tests.support.tiny_models import create_tiny_tokenizer

TOKENIZER = create_tiny_tokenizer().backend_tokenizer
words = st.text("ab", max_size=3)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(max_size=20))
def test_detokenizer_round_trip(text):
    tokens = TOKENIZER.encode(text).ids
    detokenizer = IncrementalDetokenizer(TOKENIZER)
    assert "".join(map(detokenizer.add_token, tokens)) + detokenizer.decode_pending() == text
    assert (
        bytes(byte for token in tokens for byte in build_logprob_entry(TOKENIZER, token, 0)["bytes"]) == text.encode()
    )


def test_detokenizer_with_sentencepiece_spaces_and_bytes():
    tokenizer = Tokenizer(models.BPE({"▁one": 0, "▁two": 1, "<0xC3>": 2, "<0xA9>": 3}, [], byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    assert list(map(IncrementalDetokenizer(tokenizer).add_token, [0, 1, 2, 3, 2, 3])) == [
        "one",
        " two",
        "",
        "é",
        "",
        "é",
    ]
    assert IncrementalDetokenizer(tokenizer, preceding_ids=[0]).add_token(1) == " two"
    assert [bytes(build_logprob_entry(tokenizer, token, 0)["bytes"]) for token in (1, 2)] == [b" two", b"\xc3"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(words, max_size=8), words.filter(bool))
def test_stop_string_across_any_fragment_boundaries(fragments, stop):
    stops, sent = StopStringFilter([stop]), ""
    for index, fragment in enumerate(fragments, 1):
        sent += stops.add_text(fragment, is_last=index == len(fragments))
        if stops.is_stopped:
            break
    before, found, _ = "".join(fragments).partition(stop)
    assert (sent, stops.is_stopped) == (before, bool(found))
