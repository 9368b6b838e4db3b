"""What training saw, and how later inputs depart from it."""
