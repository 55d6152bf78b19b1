"""The search, where compiling finds more than was estimated."""

from typing import NamedTuple

from snugfit._search._recipe import Recipe, Tier
from snugfit._search._search import Search


class Offer(NamedTuple):
    recipe: Recipe
    temporary_bytes: int
    seconds: float
    size: int = 1
    levers: tuple = ()


class SmallerIsSlower:
    def get(self, recipe):
        return Offer(recipe, recipe.room_bytes, 1 / recipe.room_bytes)


def test_the_last_try_allows_for_scratch_that_every_plan_has_had():
    families = [Recipe(room_bytes=size) for size in (123, 118, 114, 110, 108, 107, 91, 40)]
    search = Search(SmallerIsSlower(), 176, lambda tier: 0, lambda recipe: recipe.room_bytes + 70)
    tried = [recipe.room_bytes for recipe in search._fastest(families, Tier())]
    assert tried == [123, 118, 114, 110, 91]
