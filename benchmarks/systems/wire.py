"""Counting what a process sends to Cassandra, in the driver and so below all of taskservice."""

import threading

import msgspec
from cassandra import ConsistencyLevel
from cassandra.connection import Connection


def count_requests():
    """Return live totals. Every frame is a request: a batch, a further page, a retry or a heartbeat."""
    totals = {"requests": 0, "lwts": 0, "serial_reads": 0}
    lock = threading.Lock()
    send = Connection.send_msg

    def counting_send(connection, message, request_id, cb, *arguments, **keywords):
        def answered(response):
            # Only a conditional write is answered with this column.
            if "[applied]" in (getattr(response, "column_names", None) or ()):
                with lock:
                    totals["lwts"] += 1
            cb(response)

        with lock:
            totals["requests"] += 1
            totals["serial_reads"] += ConsistencyLevel.is_serial(getattr(message, "consistency_level", None))
        return send(connection, message, request_id, answered, *arguments, **keywords)

    Connection.send_msg = counting_send
    return totals


def count_pointers():
    """Return a live mapping from each page of a due bucket that was read to the number of pointers in it."""
    pages = {}
    send = Connection.send_msg

    def counting_send(connection, message, request_id, cb, *arguments, **keywords):
        def answered(response):
            if tuple(getattr(response, "column_names", None) or ())[-2:] == ("page", "pointers"):
                for *_, page, data in response.parsed_rows:
                    pages[page] = len(msgspec.msgpack.decode(data, type=list[msgspec.Raw]))
            cb(response)

        return send(connection, message, request_id, answered, *arguments, **keywords)

    Connection.send_msg = counting_send
    return pages
