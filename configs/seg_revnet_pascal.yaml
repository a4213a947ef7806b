# DeepLabv3 on RevNet-56 and Pascal VOC, by Model Garden's recipe for ResNet-101.
#   python train.py --experiment=seg_revnet_pascal --config_file=configs/seg_revnet_pascal.yaml
task:
  init_checkpoint: null  # A classifier's model directory, for example.
  init_checkpoint_modules: backbone
  recompute_heads: true
  model:
    num_classes: 21
    input_size: [null, null, 3]
    backbone:
      type: revnet
      revnet:
        model_id: 56
        layout: paper
        backprop: reverse
        output_stride: 16
  train_data:
    input_path: pascal/train*
    global_batch_size: 16
  validation_data:
    input_path: pascal/val*
    global_batch_size: 8
trainer:
  train_steps: 29745
