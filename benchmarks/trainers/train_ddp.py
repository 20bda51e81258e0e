"""A hand-written DistributedDataParallel loop for torchrun. Its argument is how often it logs."""

import logging
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import workload
from torch import nn

CHECKPOINTS = Path("checkpoints")
SAVE_EVERY = 50
EVALUATE_EVERY = 80

log = logging.getLogger("train")


def loss_of(model: nn.Module) -> torch.Tensor:
    inputs = torch.randn(32, 16)
    return nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))


def main(log_every: int) -> None:
    dist.init_process_group("gloo", timeout=timedelta(seconds=workload.HANG_S))
    rank = dist.get_rank()
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s",
        level=logging.INFO if rank == 0 else logging.WARNING,
        stream=sys.stdout,
    )
    log.info("Training on %d processes", dist.get_world_size())
    torch.manual_seed(rank)
    layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    done = 0
    if saved := sorted(CHECKPOINTS.glob("step_*.pt")):
        state = torch.load(saved[-1])
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
        log.info("Resumed from %s", saved[-1])
    workload.record("ready", done)
    dist.barrier()
    for step in range(done + 1, workload.STEPS + 1):
        workload.compute(step)
        loss = loss_of(model)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        workload.record("step", step)
        if step % log_every == 0:
            log.info("step %d/%d loss %.4f", step, workload.STEPS, loss.item())
        if step % EVALUATE_EVERY == 0:
            for _ in range(workload.EVALUATION_BATCHES):
                workload.evaluate_batch()
            log.info("Validation loss %.4f", loss_of(layers).item())
            workload.record("evaluation", step)
        if step % SAVE_EVERY == 0 or step == workload.STEPS:
            file = CHECKPOINTS / f"step_{step:06}.pt"
            if rank == 0:
                CHECKPOINTS.mkdir(exist_ok=True)
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                workload.write_checkpoint()
                torch.save({**state, "step": step}, file)
            dist.barrier()
            log.info("Saved checkpoint to %s", file)
            workload.record("checkpoint", step)
    log.info("Done")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]))
