#!/usr/bin/env bash
# Every check of descant that needs a GPU:  benchmarks/gpu_checks.sh [FOLDER FOR LOGS] [CHECK ...]
#
# Goes on after a failure, ends with a summary, and has status 1 if anything failed. Needs the `dev` extra, and the
# reference folder in DESCANT_SHARED (default ../shared). PYTHON names the interpreter.
set -uo pipefail

logs=$(realpath -m "${1:-$(mktemp -d)}")
shift $(($# > 0))
cd "$(dirname "$0")/.." || exit 2
python=${PYTHON:-$([[ -x .venv/bin/python ]] && echo .venv/bin/python || echo python3)}
export DESCANT_SHARED=${DESCANT_SHARED:-$PWD/../shared}

check_tests() { "$python" -m pytest -m gpu; }
# These choose Triton's interpreter when there is no GPU, and so have no mark.
check_kernels() {
    "$python" -m pytest -m "not gpu" tests/kernels tests/rnnt tests/models/test_zipformer_speed.py \
        tests/training/test_scaled_adam.py tests/tasks/test_speaker_non_finite.py
}
check_transducer() { "$python" benchmarks/transducer.py; }
check_step() { "$python" benchmarks/step.py; }
check_step_exact() { "$python" benchmarks/step.py train.exact=true; }
check_speaker() { "$python" benchmarks/speaker.py step; }
check_train() { "$python" benchmarks/train.py speed; }
check_learning() { "$python" benchmarks/train.py learning model.balancers=true model.whiten=true; }
check_an4() {
    local an4=$DESCANT_SHARED/data/an4 run visible=${CUDA_VISIBLE_DEVICES:-0}
    run=$(mktemp -d -p "$logs")/run
    CUDA_VISIBLE_DEVICES=${visible%%,*} "$python" -m descant train zipformer-tiny \
        --train "$an4/train.jsonl" --dev "$an4/dev.jsonl" --out "$run" &&
        "$python" -m descant evaluate "$run" "$an4/test.jsonl" --json | "$python" -c '
import json, sys
wer = json.load(sys.stdin)["wer"]
print(f"AN4 test WER {wer:.1f}% (target: at most 10%)")
sys.exit(wer > 10)'
}

checks=("$@")
((${#checks[@]})) || checks=(tests kernels transducer step step_exact speaker train learning an4)

# Without a card the tests would be skipped, and so seem to pass.
"$python" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)' 2>/dev/null || {
    echo "torch in $python finds no GPU, so nothing was checked. \`descant doctor --gpus 0\` says why." >&2
    exit 2
}

mkdir -p "$logs"
summary="" status=0
for check in "${checks[@]}"; do
    echo "=== $check"
    began=$SECONDS verdict=passed
    "check_$check" 2>&1 | tee "$logs/$check.log" || verdict=FAILED status=1
    summary+=$(printf '%-12s %-7s %5d s' "$check" "$verdict" $((SECONDS - began)))$'\n'
done
printf '\n%sThe logs, with all figures, are in %s.\n' "$summary" "$logs" | tee "$logs/summary.txt"
exit $status
