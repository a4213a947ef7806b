#!/usr/bin/env bash
# Installs the last commit from a wheel and from a git URL, each with the newest dependencies that
# it allows, and runs the README's commands outside the checkout. It needs the network.
set -euo pipefail
photos=$(realpath "${1:?Give a folder with a folder of images for each class.}")
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

git clone --quiet "$checkout" "$scratch/clone"
"$checkout/.venv/bin/python" -m build --outdir "$scratch/dist" "$scratch/clone" > /dev/null
grep '^revnet ' "$scratch/clone/README.md" > "$scratch/commands"

for source in "file://$(echo "$scratch"/dist/*.whl)" "git+file://localhost$checkout"; do
  (
    cd "$(mktemp --directory --tmpdir="$scratch")"
    python3 -m venv env
    env/bin/pip install --quiet --no-compile "official-revnet[onnx] @ $source"
    ln -s "$photos" photos
    PATH="$PWD/env/bin:$PATH" bash -ex "$scratch/commands"
    test -s model.onnx
    rm -rf env
  )
  echo "The README's commands run, from $source"
done
