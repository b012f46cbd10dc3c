"""All that inference needs: backbones, feature pyramid and detection heads."""
