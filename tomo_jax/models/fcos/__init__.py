"""FCOS (Tian et al., ICCV 2019): a box and class scores at every pyramid cell."""
