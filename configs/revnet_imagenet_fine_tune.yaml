# Fine-tunes a rewired ResNet-50 on your own classes. Set num_classes, the paths and the steps.
# A starting point, which has not been trained to the end.
#   python train.py --experiment=revnet_imagenet --config_file=configs/revnet_imagenet_fine_tune.yaml
task:
  model:
    num_classes: 100
    input_size: [224, 224, 3]
    backbone:
      type: revnet
      revnet:
        pretrained: timm/resnet50.a1_in1k
    norm_activation:
      norm_momentum: 0.9
  train_data:
    input_path: data/train*
    global_batch_size: 64
  validation_data:
    input_path: data/val*
    global_batch_size: 64
  losses:
    l2_weight_decay: 0.0
trainer:
  train_steps: 10000  # Ten epochs of 64,000 images.
  steps_per_loop: 100
  summary_interval: 100
  checkpoint_interval: 1000
  validation_interval: 1000
  optimizer_config:
    optimizer:
      type: adam
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 0.0005
        decay_steps: 10000
    warmup:
      type: linear
      linear:
        warmup_steps: 500
        warmup_learning_rate: 0.0
