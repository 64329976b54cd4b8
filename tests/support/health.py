"""What makes `pubsub health` fail."""

from reliable_pubsub.operations.health import troubles_of


def problems(*names, **options):
    """Return a sentence for each trouble that is more than a warning."""
    return [str(each) for each in troubles_of(*names, **options) if not each.is_warning]
