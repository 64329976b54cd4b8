"""Every measure, in the order of the report."""

from tools.benchmarks.measures import (
    beside_idle,
    changes,
    concurrency,
    database,
    growth,
    listening,
    memory,
    ordering,
    paths,
    plain,
    schedules,
    speed,
    tasks,
)

MEASURES = {
    measure.name: measure
    for module in (
        speed,
        paths,
        plain,
        listening,
        ordering,
        database,
        changes,
        schedules,
        tasks,
        growth,
        concurrency,
        beside_idle,
        memory,
    )
    for measure in module.MEASURES
}
