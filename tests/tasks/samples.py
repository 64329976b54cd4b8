"""Tasks for the test's own process. They are declared while TASKS names another back end."""

import asyncio

from django.contrib.auth.models import Group

from reliable_pubsub import Pause, Reject, Retry
from tests.tasks.library import task

calls = []


@task
def add(a, b=0):
    calls.append((a, b))
    return a + b


@task
def echo(value=None):
    calls.append(value)
    return value


@task
def spell(code_points, times):
    return "".join(map(chr, code_points)) * times


class Dotted(dict):
    __getattr__ = dict.get


@task
def return_dotted():
    return Dotted(a=1)


@task
def power_of_ten(exponent):
    return 10**exponent


@task
async def echo_later(value):
    await asyncio.sleep(0)
    return value


@task
def fail(text="broken"):
    calls.append(text)
    raise ValueError(text)


@task
async def fail_later():
    raise KeyError("later")


@task
def leave():
    raise SystemExit(1)


@task
def return_a_set():
    return {1}


@task(takes_context=True)
def describe(context):
    result = context.task_result
    return [
        result.id,
        context.attempt,
        result.status,
        [e.exception_class_path for e in result.errors],
    ]


@task(takes_context=True)
def succeed_on(context, attempt, raising="ValueError"):
    calls.append(context.attempt)
    if context.attempt < attempt:
        raise {"ValueError": ValueError("not yet"), "Retry": Retry(0), "Reject": Reject()}[raising]
    return [each.exception_class.__name__ for each in context.task_result.errors]


@task
def pause_once():
    calls.append("called")
    if len(calls) == 1:
        raise Pause(0)


@task
def make_group(name, then_fail=False):
    Group.objects.create(name=name)
    if then_fail:
        raise ValueError(name)


@task
def dangle():
    """Only the commit checks foreign keys."""
    Group.permissions.through.objects.create(group_id=404, permission_id=404)


LAMBDAS = (lambda: 1, lambda: 2)


def undeclared():
    calls.append("undeclared")


def plain():
    return "plain"


plain_as_task = task(plain)


@task
def repeat(text, times):
    return text * times
