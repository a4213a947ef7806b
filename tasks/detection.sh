#!/bin/sh
# Trains RetinaNet, and draws its boxes.
#   tasks/detection.sh IMAGES_WITH_BOXES NEW_IMAGES WORK_FOLDER [flags for revnet train]
set -eu
source=$1 new_images=$2 work=$3
shift 3

revnet prepare "$source" "$work/data" --task=detection
revnet train "$work/data" --model_dir="$work/run" "$@"
revnet predict "$work/run" "$new_images" --output_dir="$work/predictions"
