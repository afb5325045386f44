"""Lets a training job save a checkpoint before Pitstop stops it.

job = pitstop_training.Job()
for step, batch in enumerate(batches):
    train(batch)
    if job.stop_requested() or step % 5000 == 0:
        job.saved(save_checkpoint())
"""

from pitstop_training.job import Job
from pitstop_training.sigterm import worker_init_fn

__all__ = ["Job", "worker_init_fn"]
