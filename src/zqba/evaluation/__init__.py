"""The harness: it crafts images within the budget, checks them, and scores targets on them."""
