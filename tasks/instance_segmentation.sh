#!/bin/sh
# Trains Mask R-CNN, and draws its boxes and masks.
#   tasks/instance_segmentation.sh COCO NEW_IMAGES WORK_FOLDER [flags for revnet train]
set -eu
source=$1 new_images=$2 work=$3
shift 3

revnet prepare "$source" "$work/data" --task=instance_segmentation
revnet train --experiment=maskrcnn_revnetfpn_coco --config_file="$work/data/experiment.yaml" \
  --model_dir="$work/run" "$@"
revnet predict "$work/run" "$new_images" --output_dir="$work/predictions"
