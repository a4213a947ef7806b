"""The kinds of label: one class or several, boxes, instance masks and a class map.

Each is one `base.LabelKind`, which encodes it, decodes it, reads a model's guess at it, scores that
and describes it. `label_kinds` lists them.
"""
