#!/bin/sh
# Trains Mask R-CNN, and draws its boxes and masks.
#   tasks/instance_segmentation.sh COCO_OR_YOLO NEW_IMAGES WORK_FOLDER [flags for revnet train]
set -eu
source=$1 new_images=$2 work=$3
shift 3

revnet prepare "$source" "$work/data" --task=instance_segmentation
revnet train "$work/data" --model_dir="$work/run" "$@"
revnet predict "$work/run" "$new_images" --output_dir="$work/predictions"
