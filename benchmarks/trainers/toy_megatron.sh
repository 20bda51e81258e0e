#!/bin/bash
# A synthetic trainer for bench_triage_slurm: `toy_megatron.sh FOLDER STEPS`. It prints Megatron's
# lines, a step a second, and saves every fifth. A file in FOLDER makes it fail once:
# `broken` before its first step (every time), `killed` at step 7, and `gpu` at step 12.
folder=$1 total=$2 shown=$1
finished=$folder/finished-$SLURM_JOB_ID.$SLURM_STEP_ID
source "$(dirname "$0")/toy_lines.sh"

if [[ -e $folder/broken ]]; then
    echo "[rank$SLURM_PROCID]: Traceback (most recent call last):"
    echo "[rank$SLURM_PROCID]: ModuleNotFoundError: No module named 'fused_kernels'"
    exit 1
fi
if ((SLURM_PROCID)); then
    until [[ -e $finished ]]; do
        if [[ -e $folder/gpu && -e $folder/at-12 ]] && rm "$folder/gpu"; then
            echo "[$(date '+%a %b %e %T %Y')] NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen off the bus." \
                >"$folder/kernel-$SLURMD_NODENAME"
            exit 1
        fi
        sleep 0.5
    done
    exit
fi

start "$SLURM_NTASKS"
for ((step = saved + 1; step <= total; step++)); do
    sleep 1
    iteration $step 1000.0 5.$((900 - step))
    touch "$folder/at-$step"
    ((step == 7)) && rm "$folder/killed" 2>/dev/null && kill -KILL $$
    ((step == 12)) && [[ -e $folder/gpu ]] && sleep 600
    ((step % 5 == 0)) && save $step
done
echo "[after training is done] datetime: $(now)"
touch "$finished"
