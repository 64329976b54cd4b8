"""The bank's tables. They have no unique constraint that could hide a second application."""

from tools.chaos.checker.bank import Books
from tools.chaos.checker.debouncing import Edit, Edits
from tools.chaos.checker.delays import Reminders
from tools.chaos.scenarios import DEBOUNCE
from tools.testbed.databases import Postgres

DATABASE = "bank"
ACCOUNTS = 200


def create_tables(postgres: Postgres) -> None:
    with postgres.connect(DATABASE) as connection:
        connection.execute(
            f"""
            CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);
            CREATE TABLE transfers (id text, source int, target int, amount int);
            CREATE TABLE postings (transfer text);
            CREATE TABLE receipts (transfer text);
            CREATE TABLE audited_transfers (transfer text);
            CREATE TABLE audited_receipts (transfer text);
            CREATE TABLE archived_transfers (transfer text);
            CREATE TABLE reminders (id text PRIMARY KEY, due float8, cancelled bool, moved bool);
            CREATE TABLE sent_reminders (reminder text, at float8);
            CREATE TABLE edits (id text, document text, timer text, began float8, ended float8);
            CREATE TABLE sent_edits (edit text, at float8);
            INSERT INTO accounts (id) SELECT generate_series(0, {ACCOUNTS - 1});
            """
        )


def read_books(postgres: Postgres) -> Books:
    with postgres.connect(DATABASE) as connection:
        rows = connection.execute
        rows("BEGIN ISOLATION LEVEL REPEATABLE READ")  # Consumers may still be at work.
        return Books(
            transfers={row[0]: row[1:] for row in rows("SELECT * FROM transfers")},
            postings=[id for (id,) in rows("SELECT transfer FROM postings")],
            receipts=[id for (id,) in rows("SELECT transfer FROM receipts")],
            audited_transfers=[id for (id,) in rows("SELECT transfer FROM audited_transfers")],
            audited_receipts=[id for (id,) in rows("SELECT transfer FROM audited_receipts")],
            archived_transfers=[id for (id,) in rows("SELECT transfer FROM archived_transfers")],
            outbox_rows=rows("SELECT 1 FROM reliable_pubsub_outbox").rowcount,
            balances=dict(rows("SELECT id, balance FROM accounts").fetchall()),
        )


def read_reminders(postgres: Postgres) -> Reminders:
    with postgres.connect(DATABASE) as connection:
        rows = connection.execute
        return Reminders(
            due=dict(rows("SELECT id, due FROM reminders").fetchall()),
            cancelled={id for (id,) in rows("SELECT id FROM reminders WHERE cancelled")},
            sent=rows("SELECT reminder, at FROM sent_reminders").fetchall(),
            moved=rows("SELECT 1 FROM reminders WHERE moved").rowcount,
        )


def read_edits(postgres: Postgres) -> Edits:
    with postgres.connect(DATABASE) as connection:
        rows = connection.execute
        return Edits(
            DEBOUNCE,
            made=[Edit(*row) for row in rows("SELECT * FROM edits")],
            sent=rows("SELECT edit, at FROM sent_edits").fetchall(),
        )
