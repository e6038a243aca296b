"""Read ROS 2 bags that are stored in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags import sqlite_recovery
from gostop_ros.streams.bags.records import Message, Topic, TopicFilter, topic_of
from gostop_ros.streams.read_report import ReadReport


def read_messages(path: Path, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
    """Yield the messages of the wanted topics, in the order of their times.

    A file that is cut short or damaged gives them in the order of the file, from there on.

    Raises:
        GostopError: The file has no readable table of topics.
    """
    # A crash leaves its last messages in a write-ahead log, which `immutable` would not read.
    has_log = Path(f"{path}-wal").exists()
    mode = "mode=ro" if has_log else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        topics = _read_topics(database, path)
        if not has_log and sqlite_recovery.is_cut_short(path):
            report.cut_short = True
            rows = sqlite_recovery.recover_messages(path)
        else:
            ids = [key for key, topic in topics.items() if wanted(topic)]
            rows = _select_messages(database, path, ids, report)
        for _, _, topic_id, data in rows:
            topic = topics.get(topic_id)
            if topic and wanted(topic):
                yield topic, data


def _select_messages(
    database: sqlite3.Connection, path: Path, topic_ids: list[int], report: ReadReport
) -> Iterator[sqlite_recovery.Row]:
    """Yield some topics' rows. SQLite stops at a damaged page, so the rest are then recovered."""
    last_key = None  # the time and id of the last row that was yielded
    try:
        for row in database.execute(
            "SELECT timestamp, id, topic_id, data FROM messages"
            f" WHERE topic_id IN ({', '.join(map(str, topic_ids))}) ORDER BY timestamp"
        ):
            if tuple(map(type, row)) != (int, int, int, bytes):
                report.skip_packet("a row of the database is damaged")
                continue
            last_key = row[:2]
            yield row
        return
    except sqlite3.Error as error:
        report.note_cause(f"a page of the database is damaged: {error}")

    last_id = 0
    for row in sqlite_recovery.recover_messages(path):
        row_id = row[1]
        if row_id > last_id + 1:  # the recorder numbers its rows from 1
            report.skip_packet("a page of the database is damaged")
        last_id = row_id
        if last_key is None or row[:2] > last_key:
            yield row


def _read_topics(database: sqlite3.Connection, path: Path) -> dict[int, Topic]:
    """Return the bag's topics by their ids."""
    try:
        database.execute("PRAGMA writable_schema = ON")  # lets SQLite open a file that is cut short
        rows = database.execute("SELECT id, name, type FROM topics").fetchall()
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise GostopError(f"{path} is not a ROS 2 bag, or is damaged: {error}") from None
    definitions = {}
    with suppress(sqlite3.Error, UnicodeDecodeError):  # Humble's bags have no such table
        query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
        definitions = dict(database.execute(f"{query} WHERE encoding = 'ros2msg'"))
    return {
        topic_id: topic_of(str(name), str(type_name), str(definitions.get(type_name, "")))
        for topic_id, name, type_name in rows
        if isinstance(topic_id, int)
    }
