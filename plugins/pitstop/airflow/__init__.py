"""The adapters between Airflow and the steps: operators, the sensor and its trigger, hooks and notifiers.

Apart from the pages, only this package imports Airflow. As in any provider, a DAG file imports from its
modules, which this file does not load, since Airflow reads `provider` before it is ready for operators.
"""

__all__ = ["approval", "contexts", "operators", "parts", "priority", "record", "waiting", "watchdog"]
