"""M³-UDA (Pu et al., CVPR 2024): sub-structure and global-structure matching."""
