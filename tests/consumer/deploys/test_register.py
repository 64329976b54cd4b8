"""How the register tells which receiver has become which."""

import pytest

from reliable_pubsub.broker.releases import Deployment, Move, Post, Release
from reliable_pubsub.consumer.deploys.lineup import Lineup
from reliable_pubsub.consumer.deploys.revision import RELEASES_KEPT, revise


def side_by_side(*releases, stay=True):
    """Start each release, such as "a.mail a.crm@own". Return the deployment and last moves."""
    deployment = Deployment(groups=[("main", 0), ("own", 0)])
    for text in releases:
        parts = [each.partition("@") for each in text.split()]
        release = Release(text, [Post(name, group or "main", [""]) for name, _, group in parts])
        deployment.serving = [*(deployment.serving if stay else []), text]
        deployment.register, moves = revise(deployment, release)
    assert revise(deployment, release) == (deployment.register, moves)
    return deployment, moves


@pytest.mark.parametrize(
    ("releases", "duties"),
    [
        (["a.mail a.crm", "b.crm b.mail"], [2, 1]),
        (["a.mail a.crm", "b.mail a.export"], [1, 2]),
        (["a.handle b.handle", "c.handle b.handle"], [1, 2]),
        (["a.mail a.crm", "a.mail a.index@own"], [1, 3]),
        (["a.mail a.crm", "a.mail", "a.mail a.index"], [1, 3]),
        (["a.mail a.crm", "a.send a.export"], [3, 4]),
        (["a.mail", "a.send", "a.mail a.send"], [2, 1]),
        (["a.mail", "a.mail a.mail@own"], [1, 2]),
    ],
)
def test_a_receiver_carries_on_the_duty_of_the_one_that_it_was(releases, duties):
    deployment, moves = side_by_side(*releases)

    assert [post.duty for post in deployment.register.releases[-1].posts] == duties
    assert not moves


def test_a_receiver_can_change_its_module_and_its_group_at_once():
    assert side_by_side("a.mail a.crm", "a.mail b.crm@own")[1] == [Move(2, "own")]


@pytest.mark.parametrize(
    ("releases", "lead", "owed"),
    [
        (["a.mail", "a.mail a.crm"], "a.mail a.crm", {1, 2}),
        (["a.mail a.crm", "a.mail"], "a.mail a.crm", {1, 2}),
        (["a.mail a.crm", "a.send a.export"], "a.send a.export", {3, 4}),
    ],
)
def test_the_lead_is_the_newest_release_that_has_all_that_is_owed(releases, lead, owed):
    lineup = Lineup(side_by_side(*releases)[0], "main", needs_all=True)

    assert (lineup.lead.digest, {number for number, _ in lineup.owed}) == (lead, owed)


def test_the_register_stays_small():
    deployment, _ = side_by_side(*(f"a.mail a.x{n} a.y{n}" for n in range(100)), stay=False)

    assert len(deployment.register.releases) == RELEASES_KEPT
    assert len(deployment.register.duties) == 1 + 2 * RELEASES_KEPT
