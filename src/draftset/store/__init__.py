"""Every reply ever paid for, and the lease that guards writing them."""
