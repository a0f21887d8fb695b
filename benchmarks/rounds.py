"""Interleaves measurements, so that a busy spell on the machine falls on every side."""

from collections import defaultdict


class Samples(dict):
    """By contender, the results of each round."""

    def only(self, *names):
        return Samples({name: self[name] for name in names})

    def of(self, figure):
        """The first contender's figures and the others', for a Row. `figure` is a key or a function."""
        pick = figure if callable(figure) else lambda result: result[figure]
        picked = {name: list(map(pick, results)) for name, results in self.items()}
        return picked.pop(next(iter(self))), picked


def interleaved(rounds, measurements):
    """`measurements` maps names to functions, with qtop's first. Each round starts one further along."""
    names, results = list(measurements), defaultdict(list)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(measurements[name]())
    return Samples(results)
