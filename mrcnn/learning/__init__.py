"""The networks, Grad-CAM and training. Everything that needs torch starts here."""
