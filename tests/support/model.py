"""What the broker should do with one channel, in plain Python."""

from collections import Counter, defaultdict
from itertools import takewhile


class Group:
    def __init__(self, cursor):
        self.cursor = cursor
        # For each message read and not finished: ready, parked, due, later, aside, dead, or its
        # holder.
        self.places = {}
        self.queues = defaultdict(list)
        self.attempts = Counter()
        self.recorded = set()  # Has failed, or its consumer has crashed.
        self.fetched_from = {}  # Where a leased message goes if it is given back.
        self.is_paused = self.is_down = False
        self.starts, self.unstarted = 0, defaultdict(set)  # For the rate limit.
        self.leases = {}  # Whether each consumer's is alive.
        self.alone = {}  # What each consumer runs alone, if anything.
        self.crashes, self.crashed_alone, self.last_failure = Counter(), set(), {}

    def at(self, *places):
        return sorted(position for position, place in self.places.items() if place in places)

    def open(self, position, key):
        if key is not None:
            self.queues[key].append(position)
        self.places[position] = "parked" if len(self.queues.get(key, ())) > 1 else "ready"

    def release(self, position):
        for key, queue in list(self.queues.items()):
            if queue[0] == position:
                del queue[0]
                if not queue:
                    del self.queues[key]
                elif self.places[queue[0]] == "parked":
                    self.places[queue[0]] = "ready"

    def behind(self, position):
        return next((q[q.index(position) + 1 :] for q in self.queues.values() if position in q), [])

    def ahead(self, position):
        return next((q[: q.index(position)] for q in self.queues.values() if position in q), [])

    def recall_followers(self, position):
        self.places.update(dict.fromkeys(self.behind(position), "parked"))

    def finish(self, position):
        self.release(position)
        del self.places[position], self.attempts[position]
        self.recorded.discard(position)
        self.last_failure.pop(position, None)
        self.acquit(position)

    def fail(self, position, place, attempts):
        self.places[position], self.attempts[position] = place, attempts
        self.recorded.add(position)
        self.recall_followers(position)
        self.acquit(position)
        if place == "dead":
            self.release(position)

    def acquit(self, position):
        del self.crashes[position]
        self.crashed_alone.discard(position)

    def suspects(self):
        return self.crashed_alone | {each for each, count in self.crashes.items() if count >= 2}

    def crash(self, name):
        for position in self.at(name):
            if position == self.alone[name]:
                self.attempts[position] += 1 + min(self.crashes.pop(position, 0), 2)
                self.crashed_alone.add(position)
            elif self.alone[name] is None:
                self.crashes[position] += 1
            if self.alone[name] in (None, position):
                self.recorded.add(position)
            self.places[position] = "parked" if self.ahead(position) else "ready"
        self.starts += len(self.unstarted.pop(name, ()))
        del self.leases[name]

    def give_back(self, position):
        self.recall_followers(position)
        self.places[position] = "parked" if self.ahead(position) else self.fetched_from[position]

    def note_starts(self, name, sent):
        named = {*sent.done, *sent.kept, *(each.position for each in sent.failed)}
        gone = self.unstarted[name] - set(sent.unstarted)
        self.starts += len(gone if sent.leaving else gone & named)
        self.unstarted[name] -= gone


class Channel:
    def __init__(self, max_backlog):
        self.max_backlog = max_backlog
        self.entries = {}  # Every one ever admitted: position to id and ordering key.
        self.first = 1
        self.duplicates = 0
        self.groups = {}

    def unread(self, group):
        return len(self.entries) - group.cursor

    def unfinished(self, group):
        return self.unread(group) + len(group.places)

    def admit(self, messages):
        """Return how many are accepted."""
        for accepted, (message_id, key) in enumerate(messages):
            kept = len(self.entries) - self.first + 1
            if any(message_id == known for known, _ in self.entries.values()):
                self.duplicates += 1
            elif max(map(self.unfinished, self.groups.values()), default=kept) >= self.max_backlog:
                return accepted
            else:
                self.entries[len(self.entries) + 1] = message_id, key
        return len(messages)

    def add_group(self, name, start):
        cursor = len(self.entries) if start == "new" else self.first - 1
        return self.groups.setdefault(name, Group(cursor))

    def reopen(self, group, position):
        group.open(position, self.entries[position][1])

    def fetch(self, group, name, sent, want, got):
        """Return what is handed out. Where the clock decides the order, that follows `got`."""
        taken = []

        def lease(positions, source):
            for position in positions[: want - len(taken)]:
                group.places[position], group.fetched_from[position] = name, source
                taken.append(position)

        def take_any(place, most=want):
            preferred = [each for each in got if each in group.at(place)]
            lease([*dict.fromkeys(preferred + group.at(place))][:most], place)

        # The clock decides whether a probe is due.
        is_probing = group.is_down and set(got) & set(group.at("aside"))
        take_any("aside", len(sent.trials) if is_probing else 0)
        take_any("due", sent.retries)
        take_any("aside", 0 if group.is_down else sent.resumed)
        heads = group.at("ready")[: want - len(taken)]
        lease(heads, "ready")
        for head in [each for each in heads if sent.follow and each not in group.recorded]:
            lease([*takewhile(lambda p: p not in group.recorded, group.behind(head))], "ready")
        while len(taken) < want and self.unread(group):
            group.cursor += 1
            self.reopen(group, group.cursor)
            last = group.ahead(group.cursor)[-1:]
            follows = sent.follow and last and group.places[last[0]] == name
            if not last or (follows and last[0] not in group.recorded):
                lease([group.cursor], "ready")
        take_any("aside", 0 if group.is_down else want)
        take_any("due", want if sent.spare else 0)
        return taken

    def finished_and_kept(self, group):
        return [each for each in range(self.first, group.cursor + 1) if each not in group.places]

    def trimming_range(self, history):
        """Return the lowest and the highest position that may be first after a trim."""
        if not self.groups:
            return self.first, self.first
        unread = min(group.cursor + 1 for group in self.groups.values())
        # Trimming passes failed messages. Others may hold it up, and don't count as history.
        under_way = [
            position
            for group in self.groups.values()
            for position in set(group.places) - {*group.at("due", "later", "aside", "dead")}
            if self.first <= position < unread
        ]
        lowest = min(unread - history - len(under_way), *under_way, unread)
        return max(lowest, self.first), max(unread - history, self.first)
