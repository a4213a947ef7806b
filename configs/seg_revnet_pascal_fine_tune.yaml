# Fine-tunes DeepLabv3 on a rewired ResNet-50 and Pascal VOC, on one GPU.
# A starting point, which has not been trained to the end.
#   python train.py --experiment=seg_revnet_pascal --config_file=configs/seg_revnet_pascal_fine_tune.yaml
task:
  model:
    num_classes: 21
    backbone:
      type: revnet
      revnet:
        pretrained: timm/resnet50.a1_in1k
        output_stride: 16
  train_data:
    input_path: pascal/train*
    global_batch_size: 16
  validation_data:
    input_path: pascal/val*
    global_batch_size: 8
  losses:
    l2_weight_decay: 0.0
trainer:
  train_steps: 19800  # Thirty epochs.
  steps_per_loop: 100
  summary_interval: 100
  checkpoint_interval: 1300
  validation_interval: 1300
  optimizer_config:
    optimizer:
      type: adam
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 0.0003
        decay_steps: 19800
    warmup:
      type: linear
      linear:
        warmup_steps: 500
        warmup_learning_rate: 0.0
