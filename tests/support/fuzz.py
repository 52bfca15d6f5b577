"""Seeded hostile text for parsers, which must give a value or our own error."""

import random
import time

from clues.base.errors import CluesError

ODD = ["\x00", "\r", "\n", "\t", " ", "é", "\u0663", "\u00b2", "\u2028", "\ufeff", "\udc80", "\\"]
NUMBERS = ["0", "1", "9", "07", "-1", "0.5", ".", "nan", "inf", "1e999", "1e-320", "9" * 5000]


def texts(seed, count, words, examples):
    """Soups of the parser's own words, and valid examples with a few pieces changed."""
    rng = random.Random(seed)
    pieces = [*words, *words, *words, *NUMBERS, *ODD]
    for _ in range(count):
        text = rng.choice(examples) if rng.random() < 0.6 else ""
        for _ in range(rng.randint(0, 3) if text else rng.randint(0, 12)):
            at = rng.randint(0, len(text))
            piece = rng.choice(pieces)
            repeats = 3000 // len(piece) if rng.random() < 0.01 else 1
            text = text[:at] + piece * repeats + text[at + rng.randint(0, 1) :]
        yield text


def survive(parse, inputs):
    """The values of the inputs that parse. Some must, some must not, and none may run away."""
    values, refused = [], 0
    for text in inputs:
        began = time.process_time()
        try:
            values.append(parse(text))
        except CluesError:
            refused += 1
        assert time.process_time() - began < 5, text[:200]
    assert values and refused
    return values
