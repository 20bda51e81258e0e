#!/bin/bash
# A synthetic trainer for bench_collect_kubernetes: `toy_pod.sh FOLDER STEPS`. The first pod prints
# Megatron's lines, four steps a second, and saves every tenth. It runs out of memory once the file
# FOLDER/fail appears, and finishes early at FOLDER/stop.
folder=$1 total=$2 shown=/checkpoints/${1##*/}
export TZ=UTC
source "$(dirname "$0")/toy_lines.sh"

if ((JOB_COMPLETION_INDEX)); then
    echo "waiting for rank 0"
    until [[ -e $folder/finished ]]; do sleep 0.5; done
    exit
fi

start "$WORLD_SIZE"
for ((step = saved + 1; step <= total; step++)); do
    [[ -e $folder/stop ]] && break
    sleep 0.25
    iteration $step 250.0 5.$((99999 - step))
    if [[ -e $folder/fail ]] && rm "$folder/fail"; then
        echo "[rank0]: Traceback (most recent call last):"
        echo '[rank0]:   File "train.py", line 88, in <module>'
        echo "[rank0]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
        exit 1
    fi
    ((step % 10 == 0)) && save $step
done
echo "[after training is done] datetime: $(now)"
touch "$folder/finished"
