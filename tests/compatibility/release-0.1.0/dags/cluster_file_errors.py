"""Shows each broken cluster file as an import error in the Airflow UI.

It defines no DAG. An import error stops every DAG of its file, running ones too, so the files that do
define them leave a broken cluster out, and this one raises.
"""

from pitstop.airflow.sites import catalogue
from pitstop.core.errors import InputError

if errors := catalogue(__file__).errors:
    raise InputError(
        "These clusters are not being maintained until their files are mended:\n" + "\n".join(errors)
    )
