"""Hugging Face's Trainer on a tiny Llama. `--stamps` sets the log format of its example scripts."""

import sys
from pathlib import Path

import torch
import transformers
import workload
from transformers.trainer_utils import get_last_checkpoint

OUTPUT = Path("output")
BATCH = 8


class Callback(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        workload.record("ready", state.global_step)

    def on_step_begin(self, args, state, control, **_):
        workload.compute(state.global_step + 1)

    def on_step_end(self, args, state, control, **_):
        workload.record("step", state.global_step)

    def on_prediction_step(self, args, state, control, **_):
        workload.evaluate_batch()

    def on_evaluate(self, args, state, control, **_):
        workload.record("evaluation", state.global_step)

    def on_save(self, args, state, control, **_):
        workload.record("checkpoint", state.global_step)


class Trainer(transformers.Trainer):
    def save_model(self, *args, **kwargs):
        """The optimiser's state follows the weights. It is the larger part, and is not logged."""
        super().save_model(*args, **kwargs)
        workload.write_checkpoint()


def examples(batches: int) -> list[dict[str, torch.Tensor]]:
    return [{"input_ids": row, "labels": row} for row in torch.randint(16, (batches * BATCH, 8))]


def main() -> None:
    if "--stamps" in sys.argv:
        transformers.logging.enable_explicit_format()
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    arguments = transformers.TrainingArguments(
        output_dir=str(OUTPUT),
        num_train_epochs=2,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        learning_rate=1e-3,
        logging_steps=10,
        save_steps=50,
        eval_strategy="steps",
        eval_steps=80,
        log_level="info",
        use_cpu=True,
        report_to="none",
    )
    trainer = Trainer(
        model=transformers.LlamaForCausalLM(config),
        args=arguments,
        train_dataset=examples(workload.STEPS // 2),
        eval_dataset=examples(workload.EVALUATION_BATCHES),
        callbacks=[Callback()],
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(OUTPUT) if OUTPUT.exists() else None)


if __name__ == "__main__":
    main()
