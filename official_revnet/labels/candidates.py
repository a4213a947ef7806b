"""How many candidates must reach each step of a detector, for one box of its result."""

# By the block of `task.model` and its field. Several candidates fall on each object.
PER_BOX = {
    ("detection_generator", "pre_nms_top_k"): 20,
    ("roi_generator", "test_pre_nms_top_k"): 10,
    ("roi_generator", "test_num_proposals"): 2,
}
BEFORE_SUPPRESSION, BEFORE_PROPOSING, PROPOSALS = PER_BOX.values()
