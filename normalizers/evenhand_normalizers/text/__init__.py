"""Language-neutral segmentation: the project's sentence splitter, word tokenizer and token estimate."""

from evenhand_normalizers.text.sentences import split_sentences
from evenhand_normalizers.text.tokens import estimate_token_count
from evenhand_normalizers.text.words import find_word_spans, split_words

__all__ = ["estimate_token_count", "find_word_spans", "split_sentences", "split_words"]
