"""Sites, plans, the search among them, and observed memory. Private: import from `train`."""
