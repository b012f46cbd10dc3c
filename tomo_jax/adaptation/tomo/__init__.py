"""ToMo-UDA (Pu et al., ICML 2024): topology and morphology knowledge transfer."""
