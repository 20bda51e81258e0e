"""The trainers whose console output is known. All but Megatron are in `data/trainers/`."""
