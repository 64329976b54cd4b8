"""The values that Python and Lua must agree on. Scripts use them by name."""

from ..content.identity import GENERATED_ID_LENGTH as GENERATED_ID_LENGTH
from ..content.records import OCCURRENCE_MARK as OCCURRENCE_MARK

# Raise this in any release whose consumers can't share a group with the last release's, and teach
# old_formats/ to convert. 0.1.0 and 0.2.0 wrote no number.
GROUP_FORMAT = 3

MIB = 1024 * 1024
BYTES_PER_CALL = 2 * MIB  # About what one script may read or write without holding Redis up.
MESSAGES_PER_ADMISSION = 500
LOOK_INTERVAL = 250  # The ms between a consumer's looks at its peers' leases and releases.
FAILURES_KEPT = 10  # Of a group's latest, to tell whether it fails for every message.
CONFLICTS_KEPT = 1000
CONFLICT_BYTES_KEPT = 16 * MIB

# A processed key can be set after a failover that has undone its message's admission. It would
# then hide the message from the other groups, so ours have this value, and don't count.
OWN_PROCESSED_KEY = "pubsub"

# Why a consumer may start nothing.
HELD_BY_PAUSE = "paused"
HELD_BY_OLDER_CONSUMERS = "older consumers"
HELD_BY_NEWER_FORMAT = "newer format"
HELD_BY_CONVERSION = "conversion"

# What the cancellation of a timer in Redis has done.
NOTHING_WITHDRAWN = 0
WITHDRAWN_IN_TIME = 1
WITHDRAWN_PERHAPS_TOO_LATE = 2  # It is about due, and a restart or a failover may hide its firing.

MISSING_RECEIPT = -1  # In place of a position.
OLD_RECORD_ERROR = "OLDRECORD"  # A failed message's record is still as 0.1.0 wrote it.
