"""Keeps the cases of a cross product few."""

import itertools


def every_pair(*factors):
    """A few combinations among which any two values of different factors meet."""
    places = list(itertools.product(*(range(len(each)) for each in factors)))
    pairs = {each: set(itertools.combinations(enumerate(each), 2)) for each in places}
    missing, chosen = set().union(*pairs.values()), []
    while missing:
        best = max(places, key=lambda each: len(pairs[each] & missing))
        missing -= pairs[best]
        chosen.append(tuple(values[place] for values, place in zip(factors, best, strict=True)))
    return chosen
