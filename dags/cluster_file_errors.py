"""Shows each broken cluster file as an import error in the Airflow UI.

It defines no DAG. An import error stops every DAG of its file, running ones too, so the files that do
define them go by the last valid version of a broken cluster file, and this one raises.
"""

from pitstop.airflow.contexts import catalogue
from pitstop.model import InputError

if errors := catalogue(__file__).errors:
    raise InputError("These clusters get no planned work until their files are mended:\n" + "\n".join(errors))
