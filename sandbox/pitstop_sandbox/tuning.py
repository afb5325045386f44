"""Savings for a process that has loaded Airflow. None of them changes a result."""

import gc
import importlib
import json
from typing import Any


def collect_garbage_less_often() -> None:
    """By default Python walks the million objects that the imports leave, over and over as they are made."""
    gc.set_threshold(100_000, 20, 100)


def remember_valid_schemas() -> None:
    """Airflow checks a form field's own schema each time that it copies or reads the field."""
    validator = importlib.import_module("jsonschema").Draft202012Validator
    check, valid = validator.check_schema, set()

    def check_once(schema: Any, **options: Any) -> None:
        if (key := json.dumps([schema, options], default=repr)) not in valid:
            check(schema, **options)
            valid.add(key)

    validator.check_schema = staticmethod(check_once)
