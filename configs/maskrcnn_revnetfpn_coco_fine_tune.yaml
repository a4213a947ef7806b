# Fine-tunes Mask R-CNN on ResNet-50 and COCO, on one GPU.
# A starting point, which has not been trained to the end.
#   python train.py --experiment=maskrcnn_revnetfpn_coco --config_file=configs/maskrcnn_revnetfpn_coco_fine_tune.yaml
task:
  annotation_file: coco/instances_val2017.json  # Or null, to score against the records.
  model:
    num_classes: 91
    input_size: [1024, 1024, 3]
    backbone:
      type: revnet
      revnet:
        pretrained: timm/resnet50.a1_in1k
        bn_trainable: false  # The batch is too small for the norms' statistics.
        layout: resnet  # The frozen statistics do not fit a rewired network's features.
  train_data:
    input_path: coco/train*
    global_batch_size: 4
  validation_data:
    input_path: coco/val*
    global_batch_size: 4
  losses:
    l2_weight_decay: 0.0
trainer:
  train_steps: 354800  # Twelve epochs.
  steps_per_loop: 100
  summary_interval: 100
  checkpoint_interval: 29600
  validation_interval: 29600
  optimizer_config:
    optimizer:
      type: adam
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 0.0001
        decay_steps: 354800
    warmup:
      type: linear
      linear:
        warmup_steps: 500
        warmup_learning_rate: 0.0
