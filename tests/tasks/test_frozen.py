from dataclasses import dataclass, field

import pytest

from reliable_pubsub.tasks.frozen import unchecked


@pytest.mark.parametrize("layout", [{}, {"slots": True}, {"slots": True, "weakref_slot": True}])
def test_a_later_django_may_add_fields_with_defaults_or_change_the_layout(layout):
    @dataclass(frozen=True, kw_only=True, **layout)
    class Later:
        given: int
        usual: int = 1
        listed: list = field(default_factory=list)
        hidden: int = field(init=False, default=2)

    made = unchecked(Later)(given=0)
    assert type(made) is Later
    assert made == Later(given=0)
