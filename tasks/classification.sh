#!/bin/sh
# Trains a classifier, exports it to TFLite, and runs that file.
#   tasks/classification.sh CLASS_FOLDERS NEW_IMAGES WORK_FOLDER [flags for revnet train]
set -eu
source=$1 new_images=$2 work=$3
shift 3

revnet prepare "$source" "$work/data"
revnet train "$work/data" --model_dir="$work/run" "$@"
revnet export "$work/run" "$work/model.tflite"
revnet predict "$work/model.tflite" "$new_images"
