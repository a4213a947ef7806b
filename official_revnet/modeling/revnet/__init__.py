"""The RevNets of Gomez et al. as the backbone, in Model Garden's layout or the paper's."""
