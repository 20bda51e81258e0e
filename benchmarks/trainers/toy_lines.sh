# Megatron's lines, for the synthetic trainers. They set $folder, $total and $shown, the folder that
# the lines name.
now() { date '+%F %T.%6N'; }

# `start RANKS` sets $saved to the step of the last checkpoint.
start() {
    saved=$(cat "$folder/checkpoint" 2>/dev/null || echo 0)
    echo "using world size: $1, data-parallel size: $1"
    echo "  save ............................................ $shown"
    echo "  train_iters ..................................... $total"
    ((saved)) && echo "  successfully loaded checkpoint from $shown at iteration $saved"
    echo "[before the start of training step] datetime: $(now)"
}

# `iteration STEP MILLISECONDS LOSS`
iteration() {
    echo " [$(now)] iteration $1/ $total | consumed samples: $(($1 * 8)) | elapsed time per" \
        "iteration (ms): $2 | lm loss: $3E+00 | grad norm: 0.5 |"
}

# `save STEP`
save() {
    echo "[$(now)] saving checkpoint at iteration $1 to $shown"
    echo "$1" >"$folder/checkpoint.new" && mv "$folder/checkpoint"{.new,}
    echo "  [$(now)] successfully saved checkpoint from iteration $1 to $shown"
}
