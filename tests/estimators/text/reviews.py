"""Made-up reviews in which a few known words decide the rating."""

import numpy as np
import polars as pl

GOOD, BAD = ("superb", "lovely", "comfy"), ("itchy", "flimsy", "awful")
_LETTERS = np.array(list("bdfgklmnprstvz")), np.array(list("aeiou"))
FILLER = [a + b + c + d for a in _LETTERS[0] for b in _LETTERS[1] for c in "kt" for d in "ao"]


def reviews(n=500, seed=0, good=GOOD, bad=BAD, filler=FILLER, between=" "):
    """A frame of `review`, `price` and `shop`, and a number: each good word adds 1, and each bad one -1."""
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 0, 1], (n, 3))
    texts = []
    for own in signs:
        words = [*rng.choice(filler, 7), *((good if s > 0 else bad)[at] for at, s in enumerate(own) if s)]
        texts.append(between.join(rng.permutation(words)))
    price = rng.normal(size=n)
    table = pl.DataFrame({"review": texts, "price": price, "shop": rng.choice(["north", "south"], n)})
    return table, signs.sum(axis=1) + 0.5 * price + rng.normal(0, 0.2, n)
