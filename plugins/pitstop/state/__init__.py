"""Every format that Pitstop stores: in ConfigMaps, in Airflow's Variables, and as audit records.

A field's name is its stored key, so it is never renamed. The annotations are in `pitstop.model`, as nodes and
workloads carry them.
"""
