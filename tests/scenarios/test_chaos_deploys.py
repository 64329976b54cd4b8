"""The checker of the chaos run's deploys."""

import pytest

from tools.chaos.deploys.checker import Effect, Owed, Published, check

PUBLISHED = [Published("ordered", "a", "Paid", 1, 10), Published("ordered", "b", "Refunded", 1, 20)]


@pytest.mark.parametrize(
    ("owed", "ids", "expected"),
    [
        (Owed("mail"), "ab", []),
        (Owed("mail"), "a", ["Missing"]),
        (Owed("mail"), "abb", ["Doubled"]),
        (Owed("mail"), "ba", ["Out of order"]),
        (Owed("mail", event="Refunded"), "b", []),
        (Owed("mail", since=15), "b", []),
        (Owed("mail", since=15), "aab", ["Doubled"]),
    ],
)
def test_each_effect_is_demanded_once(owed, ids, expected):
    verdict = check(PUBLISHED, [Effect("mail", "ordered", each) for each in ids], [owed])

    assert [each.partition(":")[0] for each in verdict.problems] == expected
