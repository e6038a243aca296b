"""Read ROS 2 bags that are stored in SQLite."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags import sqlite_recovery
from gostop_ros.streams.bags.records import Message, Topic, TopicFilter
from gostop_ros.streams.read_report import ReadReport


def read_messages(path: Path, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
    """Yield the messages of the wanted topics, in the order of their times.

    A file that is cut short gives them in the order of the file.

    Raises:
        GostopError: The file has no readable table of topics.
    """
    # A crash leaves its last messages in a write-ahead log, which `immutable` would not read.
    has_log = Path(f"{path}-wal").exists()
    mode = "mode=ro" if has_log else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        topics = _read_topics(database, path)
        try:
            if not has_log and sqlite_recovery.is_cut_short(path):
                report.cut_short = True
                rows: Iterable[tuple[int, object]] = sqlite_recovery.recover_messages(path)
            else:
                ids = ", ".join(str(key) for key, topic in topics.items() if wanted(topic))
                rows = database.execute(
                    f"SELECT topic_id, data FROM messages WHERE topic_id IN ({ids})"
                    " ORDER BY timestamp"
                )
            for topic_id, data in rows:
                topic = topics.get(topic_id)
                if topic and wanted(topic) and isinstance(data, bytes):
                    yield topic, data
        except sqlite3.Error:
            report.cut_short = True


def _read_topics(database: sqlite3.Connection, path: Path) -> dict[int, Topic]:
    """Return the bag's topics by their ids."""
    try:
        database.execute("PRAGMA writable_schema = ON")  # lets SQLite open a file that is cut short
        rows = database.execute("SELECT id, name, type FROM topics").fetchall()
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise GostopError(f"{path} is not a ROS 2 bag, or is damaged: {error}") from None
    return {
        topic_id: Topic(str(name), str(type_name))
        for topic_id, name, type_name in rows
        if isinstance(topic_id, int)
    }
