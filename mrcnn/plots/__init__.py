"""Pictures. Figures are built without pyplot, so they need no display and leak no state."""
