# Model Garden's ImageNet recipe, with the rate scaled to a batch that one GPU holds.
#   python train.py --experiment=revnet_imagenet --config_file=configs/revnet_imagenet_one_gpu.yaml
runtime:
  distribution_strategy: one_device
  mixed_precision_dtype: float16
task:
  model:
    num_classes: 1001
    input_size: [224, 224, 3]
    backbone:
      type: revnet
      revnet:
        model_id: 56
        backprop: reverse
  train_data:
    input_path: imagenet-2012-tfrecord/train*
    global_batch_size: 256
    dtype: float16
  validation_data:
    input_path: imagenet-2012-tfrecord/valid*
    global_batch_size: 256
    dtype: float16
trainer:
  train_steps: 450360  # 90 epochs.
  steps_per_loop: 5004
  summary_interval: 5004
  checkpoint_interval: 5004
  validation_interval: 5004
  optimizer_config:
    learning_rate:
      type: stepwise
      stepwise:
        boundaries: [150120, 300240, 400320]
        values: [0.05, 0.005, 0.0005, 0.00005]
    warmup:
      type: linear
      linear:
        warmup_steps: 25020
