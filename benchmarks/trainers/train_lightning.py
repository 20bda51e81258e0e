"""Lightning with its default checkpoints, one an epoch. Its argument is `tqdm` or `rich`."""

import sys
from pathlib import Path

import lightning
import torch
import workload
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import nn
from torch.utils.data import DataLoader

EPOCHS = 6
BATCH = 32


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, inputs):
        return nn.functional.mse_loss(self.layers(inputs), inputs.sum(1, keepdim=True))

    def training_step(self, batch):
        workload.compute(self.global_step + 1)
        loss = self(batch)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        workload.evaluate_batch()
        self.log("val_loss", self(batch), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


class Callback(lightning.Callback):
    def on_train_start(self, trainer, *_):
        workload.record("ready", trainer.global_step)

    def on_train_batch_end(self, trainer, *_):
        workload.record("step", trainer.global_step)

    def on_validation_end(self, trainer, *_):
        if not trainer.sanity_checking:
            workload.record("evaluation", trainer.global_step)


class SlowStorage(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, *args, **kwargs):
        workload.write_checkpoint()
        super().save_checkpoint(checkpoint, *args, **kwargs)
        workload.record("checkpoint", checkpoint["global_step"])


def loader(batches: int) -> DataLoader:
    return DataLoader(torch.randn(batches * BATCH, 16), batch_size=BATCH)


def main(bar: str) -> None:
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        callbacks=[Callback(), {"tqdm": TQDMProgressBar, "rich": RichProgressBar}[bar]()],
        plugins=[SlowStorage()],
    )
    saved = Path("lightning_logs").glob("*/checkpoints/*.ckpt")
    trainer.fit(
        Regression(),
        loader(workload.STEPS // EPOCHS),
        loader(workload.EVALUATION_BATCHES),
        ckpt_path=max(saved, key=lambda file: file.stat().st_mtime, default=None),
    )


if __name__ == "__main__":
    main(sys.argv[1])
