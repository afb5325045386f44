"""Audit records, read as the product reads them."""

from pitstop.airflow import archive


def stored(*records):
    """All that are on record, after these have been added."""
    for each in records:
        archive.store(each)
    return archive.Archive(archive.root())
