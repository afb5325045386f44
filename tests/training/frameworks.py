"""One rank of a small training with a real framework. Rank 1 alone hears of a stop, at its fifth step.

It runs on a Python of its own: `frameworks.py FRAMEWORK FOLDER`. It prints the step at which it began.
"""

import os
import signal
import socket
import sys
import time
from pathlib import Path

RANK, FOLDER, HEARS_BY = int(os.environ["RANK"]), Path(sys.argv[2]), os.environ["HEARS_BY"]
BUCKET, INFO = FOLDER / "bucket", FOLDER / f"pod-{RANK}"
OPTIONS = {"durable": str(BUCKET), "pod_info": INFO, "service_account": FOLDER / "account"}
STEPS, PORT = 60, int(os.environ["MASTER_PORT"])


def step(number):
    print(f"step {number}", flush=True)
    time.sleep(0.1)
    if (RANK, number, HEARS_BY) == (1, 5, "announcement"):
        (INFO / "stop-by").write_text("2027-01-15T22:00:00Z")
    if (number, HEARS_BY) == (5 + RANK, "sigterm"):
        os.kill(os.getpid(), signal.SIGTERM)


def torch_model():
    """PyTorch's own rendezvous would listen on every address."""
    import torch

    listener = socket.create_server(("127.0.0.1", PORT)).detach() if RANK == 0 else None
    store = torch.distributed.TCPStore("127.0.0.1", PORT, 2, RANK == 0, master_listen_fd=listener)
    torch.distributed.init_process_group("gloo", store=store, rank=RANK, world_size=2)
    return torch, [{"x": torch.ones(2)}] * 1000


def with_lightning():
    import lightning

    from pitstop_training.lightning import PitstopCallback

    torch, data = torch_model()

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, number):
            if number % 2:
                step(self.global_step + 1)
            return self.layer(batch["x"]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    last = BUCKET / "last.ckpt"
    callbacks = [PitstopCallback(str(last), **OPTIONS)]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_steps=STEPS,
        accumulate_grad_batches=2,
        callbacks=callbacks,
        **quiet,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(data), ckpt_path=last if last.exists() else None)


def with_transformers():
    import transformers

    from pitstop_training.transformers import PitstopCallback

    torch, data = torch_model()

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def forward(self, x):
            step(trainer.state.global_step + 1)
            return {"loss": self.layer(x).square().mean()}

    # On several CPUs the trainer resumes onto "cpu:0", which PyTorch does not know.
    torch.serialization.register_package(0, lambda _: None, lambda storage, _: storage)
    arguments = transformers.TrainingArguments(
        str(BUCKET),
        max_steps=STEPS,
        save_strategy="no",
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
        report_to=[],
    )
    trainer = transformers.Trainer(
        Model(), arguments, train_dataset=data, callbacks=[PitstopCallback(**OPTIONS)]
    )
    trainer.train(resume_from_checkpoint=any(BUCKET.iterdir()))


def with_orbax():
    import jax
    import numpy
    import orbax.checkpoint as ocp

    from pitstop_training import Job
    from pitstop_training.orbax import CheckpointManager

    address = f"127.0.0.1:{PORT}"
    jax.distributed.initialize(
        address, 2, RANK, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    never = ocp.CheckpointManagerOptions(should_save_fn=lambda *_: False)
    with CheckpointManager(BUCKET, options=never, job=Job(**OPTIONS)) as manager:
        for number in range((manager.latest_step() or 0) + 1, STEPS + 1):
            step(number)
            manager.save(number, args=ocp.args.StandardSave({"weights": numpy.ones(2)}))


globals()[f"with_{sys.argv[1]}"]()
