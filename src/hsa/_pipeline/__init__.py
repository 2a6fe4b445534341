"""From the checked arguments of a call to a plan, which holds all policy, and from the plan to a restored block."""
