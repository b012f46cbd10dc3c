"""Faster R-CNN (Ren et al., 2015) on a feature pyramid, with static shapes."""
