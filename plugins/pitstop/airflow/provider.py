"""What Airflow learns of Pitstop as a provider. It loads this with its settings, so it imports nothing."""

from typing import Any


def _option(kind: str, default: str | None, example: str | None, description: str) -> dict[str, Any]:
    return {
        "type": kind,
        "default": default,
        "example": example,
        "description": description,
        "version_added": "0.1.0",
    }


def get_provider_info() -> dict[str, Any]:
    options = {
        "deferrable": _option(
            "boolean",
            "True",
            None,
            "Wait in the triggerer. With False, waits are rescheduled on workers instead.",
        ),
        "audit_path": _option(
            "string",
            None,
            "gs://my-bucket/pitstop",
            "A folder or object storage URL for audit records. By default, $AIRFLOW_HOME/pitstop-audit. "
            "With any executor but LocalExecutor, no planned work starts until it is set.",
        ),
        "audit_conn_id": _option(
            "string", None, "google_cloud_default", "The connection for an audit_path that is a URL."
        ),
    }
    return {
        "package-name": "pitstop",
        "name": "Pitstop",
        "description": "Services the GPU nodes of GKE clusters without wrecking the training jobs on them.",
        "config": {"pitstop": {"description": "Settings for all of Pitstop's clusters.", "options": options}},
    }
