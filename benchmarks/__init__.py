"""Real models, and the commands that measure gfxpack on them. Run from the checkout's root."""
