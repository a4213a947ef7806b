# Model Garden's ImageNet recipe on a TPU. Add --tpu=NAME, and keep the data in Cloud Storage.
#   python train.py --experiment=revnet_imagenet --config_file=configs/revnet_imagenet_tpu.yaml
runtime:
  distribution_strategy: tpu
  mixed_precision_dtype: bfloat16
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
    global_batch_size: 4096
    dtype: bfloat16
  validation_data:
    input_path: imagenet-2012-tfrecord/valid*
    global_batch_size: 4096
    dtype: bfloat16
trainer:
  train_steps: 28080  # 90 epochs.
  steps_per_loop: 312
  summary_interval: 312
  checkpoint_interval: 312
  validation_interval: 312
  optimizer_config:
    learning_rate:
      type: stepwise
      stepwise:
        boundaries: [9360, 18720, 24960]
        values: [0.8, 0.08, 0.008, 0.0008]
    warmup:
      type: linear
      linear:
        warmup_steps: 1560
