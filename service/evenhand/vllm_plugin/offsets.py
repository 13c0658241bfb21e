"""Computes a prompt's text and token offsets for Mistral's tokenizers, which render directly to token ids."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


def compute_mistral_offsets(tokenizer: Any, token_ids: Sequence[int]) -> tuple[str, list[tuple[int, int]]]:
    if tokenizer.is_tekken:
        return compute_offsets([tokenizer.tokenizer.id_to_byte_piece(token) for token in token_ids])
    return compute_offsets([_decode_sentencepiece(tokenizer.tokenizer.id_to_piece(token)) for token in token_ids])


def compute_offsets(pieces: Sequence[bytes]) -> tuple[str, list[tuple[int, int]]]:
    """Decode the tokens' bytes as UTF-8. Tokens that share a character each overlap it."""
    data = b"".join(pieces)
    # For each byte position, how many characters begin before it.
    character_counts = [0, *accumulate(byte & 0xC0 != 0x80 for byte in data)]
    edges = [0, *accumulate(map(len, pieces))]
    offsets = [
        (character_counts[start + 1] - 1, character_counts[end]) if start < end else (0, 0)
        for start, end in pairwise(edges)
    ]
    return data.decode(), offsets


def _decode_sentencepiece(piece: str) -> bytes:
    if byte := _BYTE_PIECE.fullmatch(piece):
        return bytes.fromhex(byte[1])
    return piece.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()
