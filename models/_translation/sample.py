"""The built-in sample: synthetic English and French sentences, made by a small grammar."""

import numpy as np

_NUMBERS = {"two": "deux", "three": "trois", "four": "quatre", "five": "cinq", "ten": "dix"}
_COLOURS = {"red": "rouges", "black": "noirs", "green": "verts", "yellow": "jaunes"}
_ANIMALS = {"cats": "chats", "dogs": "chiens", "birds": "oiseaux", "horses": "chevaux"}
_VERBS = {"see": "voient", "follow": "suivent", "like": "aiment", "hear": "entendent"}


def synthetic_pairs(seed: int, count: int) -> list[tuple[str, str]]:
    """The colour comes before the animal in English, and after it in French."""
    rng = np.random.default_rng(seed)

    def word(table: dict[str, str]) -> tuple[str, str]:
        return list(table.items())[rng.integers(len(table))]

    def animals() -> tuple[str, str]:
        number, colour, animal = word(_NUMBERS), word(_COLOURS), word(_ANIMALS)
        if rng.random() < 0.3:
            return f"{number[0]} {animal[0]}", f"{number[1]} {animal[1]}"
        return f"{number[0]} {colour[0]} {animal[0]}", f"{number[1]} {animal[1]} {colour[1]}"

    def pair() -> tuple[str, str]:
        english, french = zip(animals(), word(_VERBS), animals(), strict=True)
        return " ".join(english) + ".", " ".join(french) + "."

    return [pair() for _ in range(count)]
