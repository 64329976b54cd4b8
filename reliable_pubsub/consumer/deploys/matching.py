"""Recognises a receiver that another release has named or connected differently."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence

from ...broker.releases import Duty, Post


def function_name(name: str) -> str:
    """Return a receiver's name without its module and class."""
    path, bracket, uid = name.partition("[")
    return path.rpartition(".")[2] + bracket + uid


def match(posts: Sequence[Post], duties: Sequence[Duty], latest: Collection[int]) -> dict[int, int]:
    """
    Return the duties' numbers by the posts' indexes, for those that are alike in their names.

    A function's name alone counts only for the `latest` duties, since it may be as plain as
    "handle".
    """
    matched: dict[int, int] = {}

    def pair(names_of: Callable[[Duty], list[str]], shorten: Callable[[str], str] = str) -> None:
        for by_group in (True, False):
            posts_by_key = defaultdict[Hashable, set[int]](set)
            duties_by_key = defaultdict[Hashable, set[int]](set)
            for index, post in enumerate(posts):
                if index not in matched:
                    posts_by_key[shorten(post.name), by_group and post.group].add(index)
            for duty in duties:
                for name in names_of(duty):
                    key = shorten(name), by_group and duty.stints[-1].group
                    duties_by_key[key].add(duty.number)
            for each, indexes in posts_by_key.items():
                numbers = duties_by_key[each] - set(matched.values())
                if len(indexes) == len(numbers) == 1:
                    matched[indexes.pop()] = numbers.pop()

    pair(lambda duty: duty.names[-1:])
    pair(lambda duty: duty.names)
    pair(lambda duty: duty.names if duty.number in latest else [], function_name)
    return matched
